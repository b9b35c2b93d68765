"""`hermesd import`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from hermesd.cli.output import say
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.relay.places import state_directory

_SIGNS = ("config.yaml", "state.db", "memories", "skills", "SOUL.md")
_LEFT_BEHIND = {
    "auth.json": "logins do not carry over; run `hermesd setup`",
    "cron/jobs.json": "a job's grants are given when it is made; see `hermesd cron`",
    "plugins": "plugins are written for Hermes Agent's own interfaces",
    "hooks": "hermesd has no hooks",
}


@click.group("import")
def import_() -> None:
    """Bring your data from another agent."""


@import_.command()
@click.argument("directory", metavar="[DIR]", required=False)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
def hermes(directory: str | None, dry_run: bool) -> None:
    """Copy memories, SOUL.md, skills, sessions, and model and MCP settings from Hermes Agent.

    DIR is its home: by default $HERMES_HOME, or ~/.hermes. It is only read. Nothing of yours is overwritten, and a
    second run brings only what is new.
    """
    from hermesd.cli.hermes_home import history, knowledge, settings
    from hermesd.cli.hermes_home.move import Move

    source = Path(os.path.realpath(os.path.expanduser(directory or os.environ.get("HERMES_HOME") or "~/.hermes")))
    home = Path(state_directory())
    if not any((source / name).exists() for name in _SIGNS):
        raise InvalidInput(f"{source} is not a Hermes Agent home: it has none of {', '.join(_SIGNS)}.")
    if home.is_relative_to(source):
        raise InvalidInput(f"hermesd's own state, {home}, is in {source}. Point HERMESD_HOME at another folder.")
    if not dry_run:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    move, failed = Move(source, home, dry_run=dry_run), False
    config: dict[str, Any] = {}

    def bring_settings() -> None:
        config.update(settings.read_settings(move))
        settings.bring_settings(move, config)

    for title, bring in (
        ("Settings", bring_settings),
        ("Memory", lambda: knowledge.bring_memories(move)),
        ("Character", lambda: knowledge.bring_soul(move)),
        ("Skills", lambda: knowledge.bring_skills(move, config)),
        ("Sessions", lambda: history.bring_sessions(move)),
    ):
        move.begin(title)
        try:
            bring()
        except (HermesError, OSError) as error:
            move.say(f"failed: {error}", fg="red")
            failed = True
    move.begin("Other")
    for name, why in _LEFT_BEHIND.items():
        if (path := source / name).is_file() or (path.is_dir() and any(path.iterdir())):
            move.skip(name, why)
    for profile in sorted(source.glob("profiles/*/")):
        move.skip(f"the profile {profile.name}", f"run `hermesd --profile {profile.name} import hermes {profile}`")
    if failed:
        say("\nSome of it failed. Mend that and run this again; nothing is imported twice.", err=True, fg="red")
    else:
        say("\nThis was a dry run: nothing changed." if dry_run else "\nDone." if move.brought else "\nNothing new.")
    sys.exit(int(failed))
