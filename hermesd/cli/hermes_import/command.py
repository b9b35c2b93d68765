"""`hermesd import`."""

import os
import sys
from pathlib import Path

import click

from hermesd.cli.output import say
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.settings import home

_TYPICAL_FILES = ("config.yaml", "state.db", "memories", "skills", "SOUL.md")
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
    from hermesd.cli.hermes_import import history, knowledge, settings
    from hermesd.cli.hermes_import.job import ImportJob

    source = Path(os.path.realpath(os.path.expanduser(directory or os.environ.get("HERMES_HOME") or "~/.hermes")))
    if not any((source / name).exists() for name in _TYPICAL_FILES):
        raise InvalidInput(f"{source} is not a Hermes Agent home: it has none of {', '.join(_TYPICAL_FILES)}.")
    if home().is_relative_to(source):
        raise InvalidInput(f"hermesd's own state, {home()}, is in {source}. Point HERMESD_HOME at another folder.")
    if not dry_run:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
    job, failed = ImportJob(source, home(), dry_run=dry_run), False
    for title, step in (
        ("Settings", settings.import_settings),
        ("Memory", knowledge.import_memories),
        ("Character", knowledge.import_soul),
        ("Skills", knowledge.import_skills),
        ("Sessions", history.import_sessions),
    ):
        job.section = title
        try:
            step(job)
        except (HermesError, OSError) as error:
            job.say(f"failed: {error}", fg="red")
            failed = True
    job.section = "Other"
    for name, why in _LEFT_BEHIND.items():
        if (path := source / name).is_file() or (path.is_dir() and any(path.iterdir())):
            job.skip(name, why)
    for profile in sorted(source.glob("profiles/*/")):
        job.skip(f"the profile {profile.name}", f"run `hermesd --profile {profile.name} import hermes {profile}`")
    if failed:
        say("\nSome of it failed. Mend that and run this again; nothing is imported twice.", err=True, fg="red")
    else:
        say("\nThis was a dry run: nothing changed." if dry_run else "\nDone." if job.imported else "\nNothing new.")
    sys.exit(int(failed))
