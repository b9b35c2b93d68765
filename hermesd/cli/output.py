"""Printing for terminals. Text from a model, a command or a file never reaches one with its escape sequences."""

import json
import os
import re
from typing import Any

import click

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str, *, err: bool = False, nl: bool = True, **style: Any) -> None:
    plain = harmless(text)
    click.echo(click.style(plain, **style) if style and not os.environ.get("NO_COLOR") else plain, err=err, nl=nl)


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def say_diff(path: str, old: str | None, new: str) -> None:
    from hermesd.workspace.diffing import unified

    say(f"{path}{' (new file)' if old is None else ''}", err=True, bold=True)
    for line in unified(old or "", new).removesuffix("\n").split("\n"):
        say(line, err=True, fg=_DIFF_COLOURS.get(line[:1]))
