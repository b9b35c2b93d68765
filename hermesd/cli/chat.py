"""`hermesd chat`."""

import os
import sys
from pathlib import Path

import click

from hermesd import __version__
from hermesd.cli.options import session_options, set_up_model
from hermesd.cli.output import say
from hermesd.client.session_options import SessionOptions
from hermesd.relay.places import state_directory


@click.command()
@session_options
@click.option("--theme", metavar="NAME", help="default, dark, light, or one of your own.")
def chat(options: SessionOptions, theme: str | None) -> None:
    """Talk to the agent in this terminal, about the current folder."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise click.UsageError("The chat needs a terminal that can move its cursor. Use `hermesd run PROMPT` here.")
    # These take a while to import, and `hermesd --help` loads this module.
    from hermesd.chat.conversation import Conversation
    from hermesd.chat.renderer import Renderer
    from hermesd.chat.screen import ChatScreen
    from hermesd.chat.themes import load_theme
    from hermesd.chat.transcript import Transcript

    home = Path(state_directory())
    renderer = Renderer(load_theme(home, theme or os.environ.get("HERMESD_THEME") or "default"))
    transcript = Transcript(renderer)
    transcript.note(f"hermesd {__version__} in {os.getcwd()}. /help lists commands and keys.")
    conversation = Conversation(transcript, options, set_up_model)
    ChatScreen(conversation, renderer, home).run()
    if conversation.used:
        lead = "The turn goes on without you. To follow or cancel it" if conversation.busy else "To continue"
        say(f"\n{lead}: hermesd chat --session {conversation.client.session_id}", dim=True)
