"""The `chat` command."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

import click

from hermesd import __version__
from hermesd.cli.client import Refused
from hermesd.cli.opening import Wanted, session_options
from hermesd.cli.output import say
from hermesd.core.errors import HermesError
from hermesd.relay import places


@click.command()
@session_options
@click.option("--theme", metavar="NAME", help="default, dark, light, or one of your own.")
def chat(theme: str | None, **options: Any) -> None:
    """Talk to the agent in this terminal, about the current folder."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise click.UsageError("The chat needs a terminal that can move its cursor. Use `hermesd run PROMPT` here.")
    # These take a while to import, and `hermesd --help` loads this module.
    from hermesd.cli.chat.conversation import Conversation
    from hermesd.cli.chat.painting import Painter
    from hermesd.cli.chat.screen import Screen
    from hermesd.cli.chat.themes import load_theme
    from hermesd.cli.chat.transcript import Transcript

    home, wanted = Path(places.state_directory()), Wanted(**options)
    painter = Painter(load_theme(home, theme or os.environ.get("HERMESD_THEME") or "default"))
    conversation = Conversation(Transcript(painter), wanted)
    conversation.transcript.note(f"hermesd {__version__} in {os.getcwd()}. /help lists commands and keys.")
    conversation.open(wanted)
    screen = Screen(conversation, painter, home)
    with contextlib.suppress(EOFError):  # The terminal has closed.
        while step := screen.run():
            try:
                step()
            except (Refused, HermesError) as error:
                conversation.transcript.note(error.message if isinstance(error, Refused) else str(error), "error")
            except (KeyboardInterrupt, click.Abort):
                conversation.transcript.note("Cancelled.", "warning")
    screen.print_finished()
    if conversation.used:
        lead = "The turn goes on without you. To follow or cancel it" if conversation.busy else "To continue"
        say(f"\n{lead}: hermesd chat --session {conversation.session}", dim=True)
