"""Choosing and opening a session, for `hermesd run` and the chat."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import click

from hermesd.cli.client import AUTH_REQUIRED, Client, Json, Refused
from hermesd.cli.output import say
from hermesd.cli.sessions import find_session, listed

MODES = ("ask", "accept-edits", "plan", "auto")
CAPABILITIES: Json = {"session": {"notices": {}}, "elicitation": {"form": {}}}


class Wanted(NamedTuple):
    mode: str | None = None
    model: str | None = None
    go_on: bool = False
    session: str | None = None
    worktree: bool = False


def session_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options that make up a Wanted."""
    for option in (
        click.option("--worktree", is_flag=True, help="Work in a separate git worktree."),
        click.option("--session", metavar="ID", help="Continue that session."),
        click.option("--continue", "-c", "go_on", is_flag=True, help="Continue this folder's latest session."),
        click.option("--model", metavar="PROVIDER/MODEL", help="The model for this session."),
        click.option("--mode", type=click.Choice(MODES), help="What runs without asking."),
    ):
        command = option(command)
    return command


def connect(wanted: Wanted, capabilities: Json = CAPABILITIES) -> Client:
    if wanted.go_on and wanted.session is not None:
        raise click.UsageError("Give --continue or --session, not both.")
    if wanted.model:
        os.environ["HERMESD_MODEL"] = wanted.model  # So that a session opens even with no model in the config.
    return Client(capabilities)


def earlier_session(client: Client, wanted: Wanted) -> Json | None:
    """The row of the session to continue, if one is wanted."""
    if wanted.session is not None:
        return find_session(client, wanted.session)
    if not wanted.go_on:
        return None
    # Editors open sessions that never get a prompt, and so have no title.
    if row := next((row for row in listed(client, os.getcwd()) if row["title"]), None):
        return row
    raise Refused("This folder has no session to continue.")


def open_session(client: Client, row: Json | None, wanted: Wanted, *, replay: bool, interactive: bool) -> Json:
    """Returns its `sessionId` and `configOptions`."""
    if row:
        where = {"sessionId": row["sessionId"], "additionalDirectories": row["additionalDirectories"]}
        opened = where | client.request("session/load" if replay else "session/resume", cwd=os.getcwd(), **where)
    else:
        opened = _new(client, interactive)
    for name, value in (("mode", wanted.mode), ("model", wanted.model)):
        if value:
            opened |= client.request(
                "session/set_config_option", sessionId=opened["sessionId"], configId=name, value=value
            )
    return opened


def _new(client: Client, interactive: bool) -> Json:
    try:
        return client.request("session/new", cwd=os.getcwd())
    except Refused as error:
        if error.code != AUTH_REQUIRED or not interactive:
            raise
        say(error.message, err=True)
    from hermesd.cli.setup import setup

    click.get_current_context().invoke(setup)
    return client.request("session/new", cwd=os.getcwd())


def text_prompt(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
