"""`hermesd cron`."""

import os
import plistlib
import sys

import click

from hermesd.cli.output import json_option, say, say_json
from hermesd.client.admin import Admin
from hermesd.relay.places import state_directory

_UNIT = """\
[Unit]
Description=hermesd, for its schedules

[Service]
ExecStart={command}
Environment={home}
Restart=on-failure
RestartSec=60

[Install]
WantedBy=default.target
"""


@click.group()
def cron() -> None:
    """Run prompts by the clock."""


@cron.command()
@click.argument("when")
@click.argument("prompt")
@click.option("--name", default="", help="The title of its sessions.")
@click.option("--timezone", default="", help="Such as Europe/Berlin. Default: this machine's.")
@click.option("--allow", multiple=True, help="A command that may run unasked, host:NAME or tool:NAME. Repeatable.")
def add(when: str, prompt: str, name: str, timezone: str, allow: tuple[str, ...]) -> None:
    """Run PROMPT in this folder. WHEN is '0 9 * * 1-5', 'every 2h', 'in 30m' or '2030-01-31 09:00'."""
    say(Admin().add_schedule(os.getcwd(), when=when, prompt=prompt, name=name, timezone=timezone, allow=list(allow)))


@cron.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List every folder's schedules."""
    rows, report = Admin().schedules()
    if as_json:
        say_json(rows)
    else:
        say(report or "No schedules.")


def _add_action(action: str, meaning: str) -> None:
    @cron.command(action, help=meaning)
    @click.argument("schedule")
    def command(schedule: str) -> None:
        say(Admin().manage_schedule(schedule, action))


_add_action("run", "Run a SCHEDULE now, given its number or name.")
_add_action("pause", "Stop a SCHEDULE from running until it is resumed.")
_add_action("resume", "Let a paused SCHEDULE run again.")
_add_action("remove", "Remove a SCHEDULE. Its sessions stay.")


@cron.command()
@click.argument("system", type=click.Choice(["systemd", "launchd"]))
def unit(system: str) -> None:
    """Print a service file that starts the daemon when you log in."""
    command, home = [sys.executable, "-P", "-m", "hermesd", "daemon", "run"], state_directory()
    if system == "systemd":
        line = " ".join(_quoted(word).replace("$", "$$") for word in command)
        click.echo(_UNIT.format(command=line, home=_quoted(f"HERMESD_HOME={home}")), nl=False)
        return
    agent = {"Label": "hermesd", "ProgramArguments": command, "EnvironmentVariables": {"HERMESD_HOME": home}}
    restarts = {"RunAtLoad": True, "KeepAlive": {"SuccessfulExit": False}, "ThrottleInterval": 60}
    click.echo(plistlib.dumps({**agent, **restarts}), nl=False)


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
