"""Finds values in valid JSON text, and writes new ones in its layout, so that an edit leaves the other bytes alone."""

import json
import re
from collections.abc import Sequence
from typing import Any

_BETWEEN = re.compile(r"[\s,:]*")
_LAYOUT = re.compile(r"\s*\{[ \t]*(\r?\n)([ \t]*)")
_INDENT = re.compile(r"[ \t]*")
_DECODER = json.JSONDecoder()


def items(text: str, container: slice) -> list[slice]:
    """Where an array's items are, or an object's keys and values in turn."""
    spans, at = [], _skip(text, container.start) + 1
    while text[at := _skip(text, at)] not in "]}":
        spans.append(slice(at, at := _DECODER.raw_decode(text, at)[1]))
    return spans


def member(text: str, start: int, key: str) -> slice:
    """Where the value of a key is, in the object that begins at `start`."""
    spans = items(text, slice(start, None))
    return {json.loads(text[name]): value for name, value in zip(spans[::2], spans[1::2], strict=True)}[key]


def array(text: str, old: slice, values: Sequence[str]) -> str:
    """An array of these JSON texts, laid out as the one that it replaces."""
    if not values:
        return "[]"
    if spans := items(text, old):
        head, tail = text[old.start : spans[0].start], text[spans[-1].stop : old.stop]
    else:
        line_break, step = _layout(text, old)
        head, tail = f"[{line_break}{step}", f"{line_break}]"
    return head + (text[spans[0].stop : spans[1].start] if spans[1:] else f",{head[1:]}").join(values) + tail


def dumped(value: Any, text: str, container: slice) -> str:
    """A value as JSON, indented to be an item of the container."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    line_break, step = _layout(text, container)
    return json.dumps(value, ensure_ascii=False, indent=step if line_break else None).replace("\n", line_break + step)


def _layout(text: str, span: slice) -> tuple[str, str]:
    """A line break with the indentation of a value's line, and one step of indentation. Both empty in one-line JSON."""
    layout, indent = _LAYOUT.match(text), _INDENT.match(text, text.rfind("\n", 0, span.start) + 1)
    return (layout[1] + indent[0], layout[2]) if layout and indent else ("", "")


def _skip(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at
