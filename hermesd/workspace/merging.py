"""Three-way merges of text. A change lands in the place that it was made for, or the merge is a conflict.

Lines that occur once in each of the three texts are anchors, and cut them into regions. A region that only one side
changed is easy. One that both changed is merged only if every way of lining it up gives the same result.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

from hermesd.workspace.diffing import Splice, apply, longest_rising, splices, with_endings_of
from hermesd.workspace.lines import split, to_lf

Lines = Sequence[str]


class Conflict(Exception):
    """Both sides changed the same place, or it is not certain where a change belongs."""


class _Placed(NamedTuple):
    """One of our changes: as it applies to the base, and the line of their text at which it starts."""

    splice: Splice
    start: int

    @property
    def moved(self) -> Splice:
        return Splice(self.start, self.start + self.splice.stop - self.splice.start, self.splice.lines)


def merge(base: str, ours: str, theirs: str) -> str:
    """Make our changes to the base in their text. One that they have made already is not made twice."""
    if theirs in (base, ours):
        return ours
    if ours == base:
        return theirs
    # An editor may have converted every line ending, which is no reason to refuse.
    if "\r" in base or "\r" in ours or "\r" in theirs:
        try:
            return _Merge(base, ours, theirs).text()
        except Conflict:
            return with_endings_of(theirs, _Merge(to_lf(base), to_lf(ours), to_lf(theirs)).text())
    return _Merge(base, ours, theirs).text()


class _Merge:
    def __init__(self, base: str, ours: str, theirs: str) -> None:
        self._sides = self._base, _, self._theirs = split(base), split(ours), split(theirs)
        self._in_base, self._in_ours, self._in_theirs = map(Counter, self._sides)

    def text(self) -> str:
        placed: list[_Placed] = []
        for above, below in pairwise([(-1, -1, -1), *self._anchors(), tuple(map(len, self._sides))]):
            if below[0] - above[0] == below[1] - above[1] == 1:
                continue
            base, ours, theirs = (side[a + 1 : b] for side, a, b in zip(self._sides, above, below, strict=True))
            for (start, stop, lines), there in self._region(base, ours, theirs):
                placed.append(_Placed(Splice(above[0] + 1 + start, above[0] + 1 + stop, lines), above[2] + 1 + there))
        self._check_blocks(placed)
        merged = apply(self._theirs, (change.moved for change in placed))
        text = "".join(merged)
        if split(text) != merged:
            raise Conflict  # One side removed the last line's ending, and the other added a line after it.
        return text

    def _anchors(self) -> list[tuple[int, ...]]:
        """The positions, in each text, of the lines that all three hold once and in the same order."""
        ours, theirs = ({line: n for n, line in enumerate(side)} for side in self._sides[1:])
        rows: list[tuple[int, ...]] = [
            (n, ours[line], theirs[line])
            for n, line in enumerate(self._base)
            if self._in_base[line] == 1 and self._is_shared(line)
        ]
        for side in (1, 2):
            rows = [rows[n] for n in longest_rising([row[side] for row in rows])]
        return rows

    def _is_shared(self, line: str) -> bool:
        return self._in_ours.get(line) == 1 == self._in_theirs.get(line)

    def _region(self, base: Lines, ours: Lines, theirs: Lines) -> list[_Placed]:
        if ours == base:
            return []
        mine = splices(base, ours)
        if theirs == base:
            return [_Placed(splice, splice.start) for splice in mine]
        distinct, kept = [n for n, line in enumerate(base) if self._in_base[line] == 1], set(theirs)
        moved = {base[n] for n in distinct if base[n] in self._in_theirs} - kept
        if moved - {line for line in moved.difference(ours) if line in self._in_ours}:
            raise Conflict  # They have moved these lines elsewhere, and our change may belong with them.
        yours = splices(base, theirs)
        if self._is_made_already(mine, yours, splices(ours, theirs)):
            return []
        readings = [_place(a, b) for a, b in product((mine, _backwards(base, ours)), (yours, _backwards(base, theirs)))]
        if len({tuple(apply(theirs, (change.moved for change in reading))) for reading in readings}) > 1:
            raise Conflict
        # A change to lines that occur elsewhere too is known only by the nearest distinct line above it.
        for change in readings[0]:
            if (count := bisect_left(distinct, change.splice.stop)) and base[distinct[count - 1]] not in kept:
                raise Conflict
        return readings[0]

    def _is_made_already(self, mine: list[Splice], yours: list[Splice], rest: list[Splice]) -> bool:
        """Whether their changes are ours, and then the rest."""
        if _size(yours) != _size(mine) + _size(rest):
            return False
        # Where their further changes touch ours, only a distinct new line shows that ours is among them.
        marked = (any(self._is_shared(x) and x not in self._in_base for x in splice.lines) for splice in mine)
        return len(yours) == len(mine) + len(rest) or all(marked)

    def _check_blocks(self, placed: list[_Placed]) -> None:
        """Raise Conflict if a change would land in another function or block. A new signature is not another."""
        was, now = _Outline(self._base, self._in_base), _Outline(self._theirs, self._in_base)
        for (start, stop, lines), there in placed:
            depth = next((_depth(line) for line in (*self._base[start:stop], *lines) if line.strip()), 0)
            old, new = was.heading(start, depth), now.heading(there, depth)
            if old != new and (new in self._in_base or old in self._in_theirs or _name(old) != _name(new)):
                raise Conflict


class _Outline:
    """Finds the line that opens the block around a place, by indentation."""

    def __init__(self, lines: Lines, counts: Counter[str]) -> None:
        self._lines, self._counts = lines, counts
        self._open: list[tuple[int, str]] = []  # the blocks that are open at `_position`, outermost first
        self._position = 0

    def heading(self, position: int, depth: int) -> str | None:
        """Headings that `counts` has several times say nothing, and are passed over. Ask in order of position."""
        for line in filter(str.strip, self._lines[self._position : position]):
            level = _depth(line)
            while self._open and self._open[-1][0] >= level:
                self._open.pop()
            self._open.append((level, line))
        self._position = position
        return next((line for level, line in reversed(self._open) if level < depth and self._counts[line] < 2), None)


def _name(heading: str | None) -> list[str]:
    """The words before a function's parameters, or else the first two."""
    start, bracket, _ = (heading or "").partition("(")
    return re.findall(r"\w+", start)[: None if bracket else 2]


def _depth(line: str) -> int:
    """The line's indentation. A `[section]` line holds the lines below it, although they are not indented."""
    return -1 if line.startswith("[") else len(line) - len(line.lstrip())


def _size(changes: list[Splice]) -> int:
    return sum(stop - start + len(lines) for start, stop, lines in changes)


def _backwards(old: Lines, new: Lines) -> list[Splice]:
    """The changes found by reading from the end, which differ where repeated lines leave a choice."""
    found = reversed(splices(old[::-1], new[::-1]))
    return [Splice(len(old) - stop, len(old) - start, lines[::-1]) for start, stop, lines in found]


def _place(mine: list[Splice], yours: list[Splice]) -> list[_Placed]:
    changes, theirs = sorted({*mine, *yours}), set(yours)
    if any(_collide(first, second) for first, second in pairwise(changes)):
        raise Conflict
    placed, shift = [], 0
    for change in changes:
        if change in theirs:
            shift += change.growth
        else:
            placed.append(_Placed(change, change.start + shift))
    return placed


def _collide(first: Splice, second: Splice) -> bool:
    if first.stop != second.start:
        return first.stop > second.start
    # They touch. A change that grows may hold an insertion, and the order of two insertions is anyone's guess.
    inserts = any(a.start == a.stop and b.growth > 0 for a, b in ((first, second), (second, first)))
    return inserts or any(re.search(r"\w", line) for line in {*first.lines} & {*second.lines})
