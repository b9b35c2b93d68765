"""LSP positions and edits, over text whose lines end only at LF, CRLF or CR."""

import re
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote, urlsplit

_BREAK = re.compile(r"\r\n?|\n")
_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}

Position = tuple[int, int]  # line and character, both from 0


def path_of(uri: str) -> Path | None:
    parts = urlsplit(uri)
    path = unquote(parts.path)
    return Path(path) if parts.scheme == "file" and path.startswith("/") and "\0" not in path else None


def units(text: str, encoding: str) -> int:
    codec, size = _CODECS[encoding]
    return len(text) if text.isascii() else len(text.encode(codec, "surrogatepass")) // size


class Positions:
    def __init__(self, text: str, encoding: str) -> None:
        self.text = text
        self._encoding = encoding
        if "\r" in text:
            self._starts = [0, *(match.end() for match in _BREAK.finditer(text))]
        else:
            self._starts = [0, *accumulate(len(line) + 1 for line in text.split("\n")[:-1])]

    @property
    def line_count(self) -> int:
        return len(self._starts)

    def line(self, number: int) -> str:
        """Without its ending; empty beyond the last."""
        start, stop, *_ = (*self._starts[number : number + 2], len(self.text), len(self.text))
        return self.text[start:stop].rstrip("\r\n")

    def offset(self, position: Position) -> int:
        """As the protocol asks, a position beyond a line's end means its end."""
        number, character = position
        if number >= len(self._starts):
            return len(self.text)
        codec, size = _CODECS[self._encoding]
        before = self.line(number).encode(codec, "replace")[: character * size].decode(codec, "ignore")
        return self._starts[number] + len(before)

    def start_of_line(self, number: int) -> Position:
        """The end of the text where there is no such line."""
        if number < len(self._starts):
            return number, 0
        last = len(self._starts) - 1
        return last, units(self.line(last), self._encoding)

    def edited(self, edits: Iterable[tuple[Position, Position, str]]) -> str:
        """Every range refers to the text as it is now."""
        spans = [(self.offset(start), self.offset(end), new) for start, end, new in edits]
        pieces, done = [], 0
        for start, stop, new in sorted(spans, key=lambda span: span[:2]):
            if start < done or stop < start:
                raise ValueError("the edits overlap")
            pieces += [self.text[done:start], new]
            done = stop
        return "".join(pieces) + self.text[done:]
