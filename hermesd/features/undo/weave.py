"""Follows each line of one file through its versions, to tell the agent's changes from everybody else's.

All lines that the file has ever had are kept in one list, each with the versions that added and removed it. Any version
can then be rebuilt as it would have been if some of the agent's changes had never been made.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

from msgspec import Struct

from hermesd.workspace import diffing
from hermesd.workspace.content import Content
from hermesd.workspace.lines import join, split, to_lf

_MAX_TRIVIAL_GAP_LINES = 2
_MAX_HUNKS = 500
_WORD = re.compile(r"\w")


class Line(Struct, eq=False):
    text: str  # with an LF ending. Every file starts with an empty one, which stands for its existence.
    added: int  # the version that has it first
    removed: int | None = None  # the first version that no longer has it
    exact: str = ""  # with the ending that it had when it was removed
    successors: "Sequence[Line]" = ()  # the lines that took its place
    settled: bool = False  # the agent removed it, but the user has since put it back or written over that change


class Run(Struct, frozen=True):
    """A hunk: neighbouring lines that the agent has changed."""

    lines: frozenset[Line]
    start: int  # the index of its first line in the text without the agent's changes
    old_text: str
    new_text: str


class Weave:
    def __init__(self, versions: Sequence[Content | None], agents: Collection[int], *, indivisible: bool) -> None:
        """Takes a file's versions in order, the present one last, and the numbers of those that the agent made."""
        self.versions, self._agents = versions, agents
        # A binary file has no lines, so all of it counts as one.
        self.binary = any(content and content.text is None for content in versions)
        self._lines: list[Line] = []
        removed: list[Line] = []
        for number, content in enumerate(versions):
            if (earlier := versions[number - 1] if number else None) != content:
                removed += self._advance(number, earlier, content)
        self._settle_overwritten(removed)
        self.runs = self._runs(indivisible)

    def without(self, lines: Collection[Line], version: int = -1) -> Content | None:
        """A version as it would be if the agent had neither added nor removed these lines."""
        version %= len(self.versions)
        return self._rebuilt(version, lines, range(version + 1))

    def before_with(self, lines: Collection[Line], version: int) -> Content | None:
        """The version before one of the agent's, with the changes that that one makes to these lines."""
        if not any(version in (x.added, x.removed) for x in lines):
            return self.versions[version - 1]
        return self._rebuilt(version, (x for x in self._lines if x not in lines), [version])

    def _rebuilt(self, version: int, lines: Iterable[Line], undone: Collection[int]) -> Content | None:
        """A version without what the agent did to these lines in the `undone` versions."""
        undone = {number for number in undone if number in self._agents}
        flipped = {x for x in lines if (x.added in undone) != (x.removed in undone)}
        content = self.versions[version]
        exact, pieces, sources = iter(self._split(content)), [], []
        for line in self._lines:
            if line.added <= version and (line.removed is None or line.removed > version):
                piece = next(exact)
                pieces += [] if line in flipped else [piece]
            elif line in flipped and line.removed and line.removed in undone:
                pieces.append(line.exact)
                sources.append(self.versions[line.removed - 1])
        if not pieces or self.binary:
            return (sources[-1] if sources else content) if pieces else None
        like = content or sources[-1]
        assert like
        text, endings = _joined(pieces), _endings(like)
        if like.text and endings and any(endings.isdisjoint(_endings(x) or endings) for x in set(sources)):
            text = diffing.with_endings_of(like.text, to_lf(text))  # The file has been converted since.
        return like.with_text(text)

    def _split(self, content: Content | None) -> list[str]:
        if content is None:
            return []
        return [f"{hash(content)}\n"] if self.binary else ["", *split(content.text or "")]

    def _advance(self, version: int, earlier: Content | None, content: Content | None) -> list[Line]:
        """Weaves the next version in. Returns the lines that it removes."""
        lines, old, new = self._lines, self._split(earlier), list(map(to_lf, self._split(content)))
        places = [-1, *(n for n, line in enumerate(lines) if line.removed is None)]
        removed: list[Line] = []
        for start, stop, texts in reversed(diffing.splices([lines[n].text for n in places[1:]], new)):
            added, end = [Line(text, version) for text in texts], places[stop] + 1
            if version not in self._agents:
                whole = earlier is None or content is None
                for line in lines if whole else lines[places[min(start + 1, stop)] : end - 1]:
                    line.settled |= line.removed is not None
                self._settle_restored(places[start] + 1, end, texts)
            for number in range(start, stop):
                removed.append(line := lines[places[number + 1]])
                line.removed, line.exact, line.successors = version, old[number], added
            lines[end:end] = added
        return removed

    def _settle_restored(self, start: int, stop: int, typed: Sequence[str]) -> None:
        """Notes the removed lines that the user has typed again near this place, as an editor's undo does."""
        lines, texts = self._lines, set(typed)
        while start and (lines[start - 1].removed or not _WORD.search(lines[start - 1].text)):
            start -= 1
        while stop < len(lines) and (lines[stop].removed or not _WORD.search(lines[stop].text)):
            stop += 1
        for is_gone, group in groupby(lines[start:stop], self._is_gone):
            near = list(group)
            back = [line for line in near if is_gone and line.text in texts]
            if len(back) == len(near) or any(_WORD.search(line.text) for line in back):
                for line in back:
                    line.settled = True

    def _settle_overwritten(self, removed: Sequence[Line]) -> None:
        """A replacement is the user's own once they have changed every line of it."""
        lasts: dict[int, bool] = {}  # by the identity of a list of successors
        for line in reversed(removed):
            if id(after := line.successors) not in lasts:
                lasting = (not x.removed or (x.removed in self._agents and lasts[id(x.successors)]) for x in after)
                lasts[id(after)] = not after or any(lasting)
            line.settled |= not lasts[id(after)]

    def _is_gone(self, line: Line) -> bool:
        return line.removed in self._agents and line.added not in self._agents and not line.settled

    def _is_open(self, line: Line) -> bool:
        """Whether the agent has added or removed the line, and nobody else has changed that since."""
        if line.added in self._agents:
            return line.removed is None or line.removed in self._agents
        return self._is_gone(line)

    def _runs(self, indivisible: bool) -> list[Run]:
        lines = [line for line in self._lines if line.removed is None or self._is_open(line)]
        spans: list[tuple[int, int]] = []
        for start, stop in self._spans(lines):
            # A diff lines up the blank lines and braces of a rewritten block, but its pieces make no sense alone.
            gap = lines[spans[-1][1] : start] if spans else []
            if spans and len(gap) <= _MAX_TRIVIAL_GAP_LINES and not any(_WORD.search(x.text) for x in gap):
                start = spans.pop()[0]
            spans.append((start, stop))
        if spans and (indivisible or len(spans) > _MAX_HUNKS):
            spans = [(spans[0][0], spans[-1][1])]
        runs, position, done, exists = [], 0, 0, self.versions[-1] is not None
        for start, stop in spans:
            position += sum(bool(line.text) for line in lines[done:start])
            span, done = lines[start:stop], stop
            old = [x.text for x in span if (self._is_gone(x) if x.removed else x.added not in self._agents)]
            new = [x.text for x in span if x.removed is None]
            is_last = not any(x.removed is None for x in lines[stop : stop + 1])
            before, after = split(_joined([*old, *["\n"] * (not is_last)])), split("".join(new))
            before = before if is_last else before[:-1]
            head, tail = diffing.common_ends(before, after)
            # Whether the file exists is a change by itself only if the file is empty.
            if before != after or (old != new and (len(span) == len(lines) or not exists)):
                texts = ("".join(side[head : len(side) - tail]) for side in (before, after))
                runs.append(Run(frozenset(filter(self._is_open, span)), position + head, *texts))
            position += len(before)
        return runs

    def _spans(self, lines: Sequence[Line]) -> Iterator[tuple[int, int]]:
        start = 0
        for is_open, group in groupby(lines, self._is_open):
            stop = start + len(list(group))
            if is_open:  # If the line before has no ending, it changes too when others are put back after it.
                yield start - (start > 0 and lines[start - 1].text[-1:] not in ("", "\n")), stop
            start = stop


def _endings(content: Content | None) -> set[str]:
    return set(re.findall(r"\r\n?|\n", content.text or "")) if content else set()


def _joined(pieces: Sequence[str]) -> str:
    """Joins lines, and gives an ending to one that used to be the last."""
    lines = [piece for piece in pieces if piece]
    return join([*(x if x[-1] in "\r\n" else f"{x}\n" for x in lines[:-1]), *lines[-1:]])
