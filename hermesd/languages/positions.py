"""LSP positions and edits, over text whose lines end only at LF, CRLF or CR."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

_CODECS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
_STRIDE_CHARS = 8192

Position = tuple[int, int]  # line and character, both from 0


def path_of(uri: str) -> Path | None:
    try:
        parts = urlsplit(uri)
    except ValueError:
        return None
    path = unquote(parts.path)
    return Path(path) if parts.scheme == "file" and path.startswith("/") and "\0" not in path else None


def units(text: str, encoding: str) -> int:
    codec, size = _CODECS[encoding]
    return len(text) if text.isascii() else len(text.encode(codec, "surrogatepass")) // size


class Positions:
    """Finds lines by counting from the last one found, since a table of them would cost too much for each keystroke."""

    def __init__(self, text: str, encoding: str) -> None:
        self.text = text
        self._encoding = encoding
        self._breaks = text.replace("\r\n", " \n").replace("\r", "\n") if "\r" in text else text  # of the same length
        self._last = 0, 0  # a line's number and offset

    @property
    def line_count(self) -> int:
        return self._breaks.count("\n") + 1

    def line(self, number: int) -> str:
        """The line's text without its ending. It is empty beyond the last line."""
        if (start := self._start(number)) is None:
            return ""
        return self.text[start : self._breaks.find("\n", start) + 1 or None].rstrip("\r\n")

    def offset(self, position: Position) -> int:
        """The position's index in the text. As the protocol asks, one beyond a line's end means that end."""
        number, character = position
        if (start := self._start(number)) is None:
            return len(self.text)
        codec, size = _CODECS[self._encoding]
        return start + len(self.line(number).encode(codec, "replace")[: character * size].decode(codec, "ignore"))

    def start_of_line(self, number: int) -> Position:
        """The end of the text where there is no such line."""
        if self._start(number) is not None:
            return number, 0
        last = self.line_count - 1
        return last, units(self.line(last), self._encoding)

    def _start(self, number: int) -> int | None:
        line, offset = self._last if self._last[0] <= number else (0, 0)
        while number - line > 100 and offset < len(self._breaks):
            if line + (skipped := self._breaks.count("\n", offset, offset + _STRIDE_CHARS)) >= number:
                break
            line, offset = line + skipped, offset + _STRIDE_CHARS
        for _ in range(number - line):
            if not (offset := self._breaks.find("\n", offset) + 1):
                return None
        self._last = number, offset
        return offset

    def edited(self, edits: Iterable[tuple[Position, Position, str]]) -> str:
        """The text after these edits, whose ranges all refer to the text as it is now."""
        pieces, done = [], 0
        for first, last, new in sorted(edits, key=lambda edit: edit[:2]):
            start, stop = self.offset(first), self.offset(last)
            if start < done or stop < start:
                raise ValueError("the edits overlap")
            pieces += [self.text[done:start], new]
            done = stop
        return "".join(pieces) + self.text[done:]
