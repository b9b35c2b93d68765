"""Fits new text to a file's indentation, when the old text matched only with its indentation ignored."""

from collections.abc import Sequence
from itertools import pairwise

_TAB_COLUMNS = 4


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def correspondence(old: Sequence[str], found: Sequence[str]) -> dict[str, str] | None:
    """The file's indentation for each one of the old text, or None if the two are not nested alike."""
    levels: dict[str, str] = {}
    for written, real in zip(old, found, strict=True):
        if written.strip() and levels.setdefault(indent_of(written), indent_of(real)) != indent_of(real):
            return None
    ordered = sorted((_width(written), _width(real)) for written, real in levels.items())
    return levels if all(a[0] == b[0] or a[1] < b[1] for a, b in pairwise(ordered)) else None


def reindent(new: Sequence[str], levels: dict[str, str], file: Sequence[str]) -> list[str] | None:
    """Indents new lines as the file is indented. None if one would need less than no indentation."""
    if all(written == real for written, real in levels.items()):
        return list(new)
    written_widths = sorted({_width(indent) for indent in (*levels, *(indent_of(x) for x in new if x.strip()))})
    written_step = min((b - a for a, b in pairwise(written_widths) if b - a > 1), default=_TAB_COLUMNS)
    nearby = [indent for indent in levels.values() if indent] or [indent_of(x) for x in file[:2000] if x.strip()]
    tabs = sum(x.startswith("\t") for x in nearby) > sum(x.startswith(" ") for x in nearby)
    known = sorted(levels, key=_width)
    if len(known) > 1 and (written := _width(known[1]) - _width(known[0])):
        real_step = max(round(written_step * (_width(levels[known[1]]) - _width(levels[known[0]])) / written), 1)
    elif tabs:
        real_step = _TAB_COLUMNS
    else:
        real_step = _usual_step(file) if any(x.startswith("\t") for x in (*levels, *new)) else written_step

    result = []
    for line in new:
        indent = indent_of(line)
        if not line.strip():
            result.append("")
        elif indent in levels:
            result.append(levels[indent] + line[len(indent) :])
        else:
            anchor = next((x for x in reversed(known) if _width(x) <= _width(indent)), known[0])
            steps, alignment = divmod(_width(indent) - _width(anchor), written_step)
            width = _width(levels[anchor]) + steps * real_step + alignment
            if width < 0:
                return None
            fitted = "\t" * (width // _TAB_COLUMNS) + " " * (width % _TAB_COLUMNS) if tabs else " " * width
            result.append(fitted + line[len(indent) :])
    return result


def _width(indent: str) -> int:
    return len(indent.expandtabs(_TAB_COLUMNS))


def _usual_step(file: Sequence[str]) -> int:
    widths = [_width(indent_of(line)) for line in file[:2000] if line.strip()]
    steps = [b - a for a, b in pairwise(widths) if b > a]
    return max(set(steps), key=steps.count, default=_TAB_COLUMNS)
