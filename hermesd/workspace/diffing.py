"""Line differences: finding them, showing them, and merging two sets of them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from rapidfuzz.distance import Indel, Levenshtein

from hermesd.workspace.lines import ending, split, to_lf, usual_ending

# Indel aligns better, but needs a bit of memory for each pair of lines.
_MAX_INDEL_PAIRS = 400_000_000
_CONTEXT_LINES = 3


class Splice(NamedTuple):
    """Replaces the old lines from `start` up to `stop`."""

    start: int
    stop: int
    lines: tuple[str, ...]


class Conflict(Exception):
    """Both sides changed the same place."""


def splices(old: Sequence[str], new: Sequence[str]) -> list[Splice]:
    head, tail, most = 0, 0, min(len(old), len(new))
    while head < most and old[head] == new[head]:
        head += 1
    while tail < most - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    numbers: dict[str, int] = {}
    a, b = ([numbers.setdefault(x, len(numbers)) for x in side[head : len(side) - tail]] for side in (old, new))
    small = len(a) * len(b) <= _MAX_INDEL_PAIRS
    found: list[Splice] = []
    for step in Indel.opcodes(a, b) if small else Levenshtein.opcodes(a, b, score_hint=64):
        if step.tag == "equal":
            continue
        start, lines = head + step.src_start, tuple(new[head + step.dest_start : head + step.dest_end])
        if found and found[-1].stop == start:
            before = found.pop()
            start, lines = before.start, before.lines + lines
        found.append(Splice(start, head + step.src_end, lines))
    return found


def apply(old: Sequence[str], changes: Iterable[Splice]) -> list[str]:
    result: list[str] = []
    position = 0
    for start, stop, lines in changes:
        result += old[position:start]
        result += lines
        position = stop
    return [*result, *old[position:]]


def merge(base: str, ours: str, theirs: str) -> str:
    """Both sides' changes to the base. Raises Conflict rather than choose between them."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    # An editor may have converted every line ending, which is no reason to refuse.
    if "\r" in base or "\r" in ours or "\r" in theirs:
        try:
            return _merge(base, ours, theirs)
        except Conflict:
            return with_endings_of(theirs, _merge(to_lf(base), to_lf(ours), to_lf(theirs)))
    return _merge(base, ours, theirs)


def _merge(base: str, ours: str, theirs: str) -> str:
    lines = split(base)
    changes = sorted({*splices(lines, split(ours)), *splices(lines, split(theirs))})
    for first, second in pairwise(changes):
        if second.start < first.stop or (first.start, first.stop) == (second.start, second.stop):
            raise Conflict
    merged = apply(lines, changes)
    text = "".join(merged)
    if split(text) != merged:
        raise Conflict  # One side removed the last line's ending, and the other added a line after it.
    return text


def with_endings_of(original: str, text: str, default: str | None = None) -> str:
    """Give LF text the original's line endings: a kept line its own, a new line that of the line it replaces."""
    if "\r" not in original and (default in (None, "\n") or "\n" in original):
        return text
    old = split(original)
    usual = default or usual_ending(original)
    changes = []
    for start, stop, lines in splices(split(to_lf(original)), split(text)):
        last = max(min(max(stop - 1, start), len(old) - 1), 0)
        ends = [(ending(old[min(start + n, last)]) if old else "") or usual for n in range(len(lines))]
        changes.append(Splice(start, stop, tuple(x.replace("\n", e) for x, e in zip(lines, ends, strict=True))))
    result = apply(old, changes)
    # A lone CR before an empty LF line would read as one CRLF.
    return "".join(
        "\r\n" if line == "\n" and before.endswith("\r") else line for before, line in pairwise(["", *result])
    )


def excerpts(old: str, new: str) -> list[tuple[int, list[str], list[Splice]]]:
    """Each changed region with some context: its first line's index, its old lines, and the changes within them."""
    lines = split(old)
    groups: list[list[Splice]] = []
    for change in splices(lines, split(new)):
        if groups and change.start - groups[-1][-1].stop <= 2 * _CONTEXT_LINES:
            groups[-1].append(change)
        else:
            groups.append([change])
    regions = []
    for group in groups:
        first = max(group[0].start - _CONTEXT_LINES, 0)
        moved = [Splice(start - first, stop - first, added) for start, stop, added in group]
        regions.append((first, lines[first : group[-1].stop + _CONTEXT_LINES], moved))
    return regions


def unified(old: str, new: str) -> str:
    """The body of a unified diff."""
    rows: list[str] = []
    shift = 0
    for first, lines, changes in excerpts(to_lf(old), to_lf(new)):
        growth = sum(len(added) - (stop - start) for start, stop, added in changes)
        size = len(lines) + growth
        rows.append(f"@@ -{first + bool(lines)},{len(lines)} +{first + shift + bool(size)},{size} @@\n")
        marked = [
            Splice(start, stop, (*(f"-{line}" for line in lines[start:stop]), *(f"+{line}" for line in added)))
            for start, stop, added in changes
        ]
        rows += apply([f" {line}" for line in lines], marked)
        shift += growth
    return "".join(row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows)
