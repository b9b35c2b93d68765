"""The `*** Begin Patch` format: many files, with hunks placed by their context rather than by line numbers."""

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate, islice, pairwise
from typing import Literal

from msgspec import Struct

from hermesd.core.errors import InvalidInput
from hermesd.workspace import matching
from hermesd.workspace.lines import to_lf, usual_ending, without_last_ending

_HEADER = re.compile(r"\*\*\* *(Add|Update|Delete|Move) File: *(\S.*)")
_MOVE_TO = re.compile(r"\*\*\* *Move to: *(\S.*)")
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? *(@@.*)?")


class Chunk(Struct):
    anchors: list[str] = []  # lines above the change, such as a class and then a method
    old: list[str] = []
    new: list[str] = []
    at_end: bool = False


class FilePatch(Struct):
    action: Literal["add", "update", "delete"]
    path: str
    move_to: str | None = None
    chunks: list[Chunk] = []

    @property
    def added_text(self) -> str:
        return "".join(f"{line}\n" for chunk in self.chunks for line in chunk.new)


def parse(patch: str) -> list[FilePatch]:
    lines = to_lf(patch).split("\n")
    marks = [line.rstrip() for line in lines]
    begin = next((n for n, line in enumerate(marks) if line.strip() == "*** Begin Patch"), None)
    if begin is None or "*** End Patch" not in marks[begin:]:
        raise InvalidInput("A patch starts with a line `*** Begin Patch` and ends with a line `*** End Patch`.")
    end = len(marks) - 1 - marks[::-1].index("*** End Patch")
    files: list[FilePatch] = []
    ahead = begin  # the next line that is not empty
    for number in range(begin + 1, end):
        line = lines[number]
        while ahead < number or not lines[ahead]:
            ahead += 1
        # Models set files and hunks apart with empty lines, and also write empty context lines without the space.
        if not line and lines[ahead].startswith(("***", "@@")):
            continue
        if marks[number] not in ("*** Begin Patch", "*** End Patch") and not _take(line, files):
            raise InvalidInput(
                f"Line {number + 1} of the patch makes no sense there: {line[:80]!r}. Expected `*** Add File: PATH`, "
                "`*** Update File: PATH`, `*** Delete File: PATH`, `@@`, or a line that starts with a space, - or +."
            )
    if not files:
        raise InvalidInput("The patch names no file.")
    for file in files:
        if file.action == "update" and not file.move_to and all(chunk.old == chunk.new for chunk in file.chunks):
            raise InvalidInput(f"The patch changes nothing in {file.path}: no line starts with - or +.")
    return files


def _take(line: str, files: list[FilePatch]) -> bool:
    if header := _HEADER.fullmatch(line.rstrip()):
        verb, path = header.groups()
        if verb == "Move":
            source, arrow, target = path.partition(" -> ")
            files.append(FilePatch("update", source.strip(), target.strip()))
            return bool(arrow and target.strip())
        files.append(FilePatch("add" if verb == "Add" else "delete" if verb == "Delete" else "update", path))
        return True
    if not files or files[-1].action == "delete":
        return not line.strip()
    file = files[-1]
    if move := _MOVE_TO.fullmatch(line.rstrip()):
        file.move_to = move[1]
        return file.action == "update"
    if not file.chunks or (line.startswith("@@") and (file.chunks[-1].old or file.chunks[-1].new)):
        file.chunks.append(Chunk())
    chunk = file.chunks[-1]
    if line.startswith("@@"):
        anchor = line[2:].strip()
        if anchor.strip("@ ") and not _LINE_NUMBERS.fullmatch(anchor):
            chunk.anchors.append(anchor.removesuffix("@@").strip())
    elif line.rstrip() == "*** End of File":
        chunk.at_end = True
    elif line.startswith("+") or (file.action == "add" and not line):
        chunk.new.append(line[1:])
    elif file.action == "update" and line[:1] in ("", " ", "-"):
        chunk.old.append(line[1:])
        if not line.startswith("-"):
            chunk.new.append(line[1:])
    else:
        return line.startswith("\\ No newline")
    return True


def apply(text: str, chunks: list[Chunk]) -> str:
    if text and not text.endswith(("\n", "\r")):  # It keeps having no final newline.
        return without_last_ending(apply(text + usual_ending(text), chunks))
    view = to_lf(text)
    places = _Places(view)
    file, offsets = places.index.file, places.offsets
    spans: list[matching.Span] = []
    position = 0
    for number, chunk in enumerate(chunks, 1):
        if not chunk.old and not chunk.new:
            continue
        try:
            first = places.of(chunk, position)
            lines = matching.fit_lines(file, first, chunk.old, chunk.new) if chunk.old else chunk.new
        except matching.Mismatch as error:
            raise matching.Mismatch(f"Hunk {number}: {error}") from None
        position = first + len(chunk.old)
        if chunk.old != chunk.new:
            spans.append(matching.Span(offsets[first], offsets[position], "".join(f"{line}\n" for line in lines)))
    spans.sort(key=lambda span: span[:2])
    if any(later.start < earlier.stop for earlier, later in pairwise(spans)):
        raise matching.Mismatch("Two hunks cover the same lines. Join them into one.")
    return matching.splice(text, spans)


class _Places:
    """Finds where in one text each hunk belongs."""

    def __init__(self, view: str) -> None:
        self._view = view
        self.index = matching.LineIndex(matching.bare_lines(view))
        self.offsets = [0, *accumulate(len(line) + 1 for line in self.index.file)]

    def of(self, chunk: Chunk, position: int) -> int:
        """Finds a hunk's first line: after the previous hunk if possible, else anywhere. It must be unique."""
        for start in dict.fromkeys((position, 0)):
            if places := self._from(chunk, start):
                if len(places) > 1:
                    raise matching.ambiguous([first + 1 for first in places[:10]], len(places))
                return places[0]
        raise matching.not_found(self._view, "\n".join(chunk.old or chunk.anchors))

    def _from(self, chunk: Chunk, start: int) -> list[int]:
        size = len(self.index.file)
        if chunk.at_end or not (chunk.old or chunk.anchors):
            return list(self.index.find(chunk.old, max(size - len(chunk.old), start))) if chunk.old else [size]
        starts = [start]
        for depth, anchor in enumerate(chunk.anchors):
            hits = self.index.numbers(anchor, str.strip) or self._holding(anchor)
            below = sorted({bisect_left(hits, begin) for begin in starts})
            # The outermost anchor may be any of its hits. Each inner one is the first below the one before.
            starts = [hits[n] for n in below if n < len(hits)] if depth else hits[below[0] :]
        if not chunk.old:
            return [n + 1 for n in starts]
        # An anchor picks the first match below it. One that is not in the file was only a description.
        if not (chunk.anchors and starts):
            return list(self.index.find(chunk.old, start))
        return sorted({first for begin in starts for first in islice(self.index.find(chunk.old, begin), 1)})

    def _holding(self, text: str) -> list[int]:
        return sorted({bisect_right(self.offsets, at) - 1 for at in matching.occurrences(self._view, text)})
