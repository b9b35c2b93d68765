"""What all commands share: printing, and the state directory."""

import json
import os
from pathlib import Path
from typing import Any

import click

from hermesd.chat.text import diff_rows, escaped
from hermesd.relay.places import state_directory

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def home() -> Path:
    return Path(state_directory())


def say(text: str, *, err: bool = False, nl: bool = True, **style: Any) -> None:
    """Prints text with its control characters spelt out. `style` is as for `click.style`."""
    plain = escaped(text)
    click.echo(click.style(plain, **style) if style and not os.environ.get("NO_COLOR") else plain, err=err, nl=nl)


def warn(text: str) -> None:
    say(text, err=True, fg="yellow")


def say_error(error: object) -> None:
    say(f"Error: {error}", err=True, fg="red")


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def say_diff(path: str, old: str | None, new: str) -> None:
    say(f"{path}{' (new file)' if old is None else ''}", err=True, bold=True)
    for _, line in diff_rows(old, new):
        say(line, err=True, fg=_DIFF_COLOURS.get(line[:1]))
