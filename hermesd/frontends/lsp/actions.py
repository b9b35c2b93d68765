"""The code actions that start a turn, and the prompt that each one sends."""

import re
from pathlib import Path
from typing import Literal

from lsprotocol import types

from hermesd.core.entries import Part, Resource, Text
from hermesd.core.text import one_line
from hermesd.languages.positions import Positions

RUN = "hermesd.run"
SOURCE = "hermesd"

TaskName = Literal["fix", "comment", "explain", "document", "tests"]

_AROUND_LINES = 40
_COMMENT = re.compile(r"(?:#|//|--|/\*|<!--|;|%|^\s*[*\"])\W*\bhermes:\s*(\S.*?)\s*(?:\*/|-->)?\s*$")
_TASKS = {
    "fix": "Fix this problem in {place}: {detail}",
    "comment": "Do what the `hermes:` comment in {place} asks, then remove that comment. It says: {detail}",
    "explain": "Explain the code in {place}, briefly. Change nothing.",
    "document": "Document the code in {place}, in the style of the project. Do not change what it does.",
    "tests": "Write tests for the code in {place}, where and how this project writes its tests.",
}
_FIND_AND_FIX = "Find and fix the problem in {place}. If there is none, say so and change nothing."
_GENERAL = {"explain": "Explain this", "document": "Document this", "tests": "Write tests for this"}


def offered(params: types.CodeActionParams, text: Positions) -> list[types.CodeAction]:
    def action(title: str, kind: str, task: str, span: types.Range, detail: str = "") -> types.CodeAction:
        # A selection of whole lines ends at the start of the next one.
        last = span.end.line - (span.end.character == 0 and span.end.line > span.start.line)
        arguments = [task, params.text_document.uri, span.start.line, last, detail]
        return types.CodeAction(f"hermesd: {title}", kind=kind, command=types.Command(title, RUN, arguments=arguments))

    actions = []
    for diagnostic in params.context.diagnostics:
        if diagnostic.source != SOURCE:
            message = str(diagnostic.message)
            detail = f"{message} ({diagnostic.source})" if diagnostic.source else message
            actions.append(action(f"Fix: {one_line(message, 60)}", "quickfix", "fix", diagnostic.range, detail))
            actions[-1].diagnostics = [diagnostic]
    # Some editors, Neovim among them, tell each server only of its own diagnostics.
    fix_unnamed = [] if actions else [action("Fix the problem here", "quickfix", "fix", params.range)]
    if comment := _COMMENT.search(text.line(params.range.start.line)[:2000]):
        actions.append(
            action(f"Carry out: {one_line(comment[1], 60)}", "quickfix", "comment", params.range, comment[1])
        )
    return actions + fix_unnamed + [action(title, "refactor", task, params.range) for task, title in _GENERAL.items()]


def prompt(task: str, path: Path, name: str, first: int, last: int, detail: str, text: Positions | None) -> list[Part]:
    place = f"{name}, line {first + 1}" if first == last else f"{name}, lines {first + 1}-{last + 1}"
    template = _FIND_AND_FIX if task == "fix" and not detail else _TASKS[task]
    parts: list[Part] = [Text(template.format(place=place, detail=detail))]
    if text:
        start, stop = max(first - _AROUND_LINES, 0), min(last + _AROUND_LINES + 1, text.line_count)
        whole = (start, stop) == (0, text.line_count)
        uri = path.as_uri() + ("" if whole else f"#L{start + 1}-L{stop}")
        parts.append(Resource(uri, "\n".join(map(text.line, range(start, stop)))))
    return parts
