"""Printing for terminals. Text from a model, a command or a file never reaches one with its escape sequences."""

import json
import os
import re
from typing import Any

import click

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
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
    say(f"{path}{' (new file)' if old is None else ''}", err=True, bold=True)
    for line in diff_lines(old, new):
        say(line, err=True, fg=_DIFF_COLOURS.get(line[:1]))


def diff_lines(old: str | None, new: str) -> list[str]:
    """The lines of a unified diff, with nothing in them that a reviewer could not see."""
    from hermesd.core.suspicion import unhidden
    from hermesd.workspace.diffing import unified

    return unhidden(harmless(unified(old or "", new))).split("\n")[:-1]


def short_path(path: str) -> str:
    """From the current folder if it is inside it, else from the home folder or the root."""
    for folder, short in ((os.getcwd(), ""), (os.path.expanduser("~"), "~/")):
        if path.startswith(folder + os.sep):
            return short + path[len(folder) + 1 :]
    return path


def unfenced(markdown: str) -> list[str]:
    """The lines without their code fences. What is up for approval is shown as it is, never rendered."""
    lines, fence = [], None
    for line in markdown.removesuffix("\n").split("\n"):
        if line == fence:
            fence = None
        elif fence is None and (opening := re.fullmatch(r"(`{3,})\w*", line)):
            fence = opening[1]
        else:
            lines.append(line)
    return lines


def content_lines(content: list[dict[str, Any]]) -> list[str]:
    """The text in a tool call's content."""
    return [line for item in content if item["type"] == "content" for line in unfenced(item["content"].get("text", ""))]
