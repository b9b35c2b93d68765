"""Lines as editors count them: only LF, CRLF and CR end one, never a form feed or U+2028."""

import re
from collections.abc import Iterable
from itertools import pairwise

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_FALSE_BREAKS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # where str.splitlines would split too
# One call holds the interpreter's lock throughout, and would stall the event loop from any thread.
_PIECE_CHARS = 250_000


def split(text: str) -> list[str]:
    """Each line with its ending."""
    lines: list[str] = []
    start = 0
    while start < len(text):
        stop = text.find("\n", start + _PIECE_CHARS) + 1 or len(text)
        piece, start = text[start:stop], stop
        lines += _LINE.findall(piece) if any(x in piece for x in _FALSE_BREAKS) else piece.splitlines(keepends=True)
    return lines


def join(pieces: Iterable[str]) -> str:
    """Keeps a lone CR and an empty LF line after it from reading as one CRLF."""
    kept = pairwise(["", *filter(None, pieces)])
    return "".join([f"\r{piece}" if piece[0] == "\n" and before.endswith("\r") else piece for before, piece in kept])


def without_last_ending(text: str) -> str:
    return text.removesuffix("\n").removesuffix("\r")


def to_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def usual_ending(text: str) -> str:
    both = text.count("\r\n")
    counts = {"\n": text.count("\n") - both, "\r\n": both, "\r": text.count("\r") - both}
    return max(counts, key=counts.__getitem__)
