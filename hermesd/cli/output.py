"""Printing for the commands."""

import json
import os
from typing import Any

import click

from hermesd.chat.text import escaped

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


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
    from hermesd.chat.diffs import diff_rows

    say(f"{path}{' (new file)' if old is None else ''}", err=True, bold=True)
    for _, line in diff_rows(old, new):
        say(line, err=True, fg=_DIFF_COLOURS.get(line[:1]))
