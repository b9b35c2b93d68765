"""A file's bytes and its text. Decoding always round-trips, so that a wrong guess cannot change a byte."""

import codecs
import io
import re
from typing import Self

from msgspec import Struct

from hermesd.core.errors import HermesError

# UTF-32's marks come first, because one of them begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# UTF-8 with stray bytes. Each stands in the text as a private-use character, which JSON can carry.
_STRAYS = "utf-8 with stray bytes"
_HIDE = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_REVEAL = {hidden: escaped for escaped, hidden in _HIDE.items()}
_ESCAPED, _HIDDEN = re.compile("[\udc80-\udcff]+"), re.compile("[\U0010fe80-\U0010feff]+")
_DECLARED = re.compile(rb"(?:coding[:=]|charset=)\s*[\"']?([-\w]+)")
_SAMPLE_BYTES = 64 * 1024


class Content(Struct, frozen=True, eq=False):
    """Two are equal if their bytes are, whatever encoding was guessed for each."""

    data: bytes
    text: str | None  # None for a binary file; otherwise without the mark, and with each line's own ending
    encoding: str = "utf-8"
    mark: bytes = b""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Content) and self.data == other.data

    def __ne__(self, other: object) -> bool:
        return not self == other  # Struct's own would compare identities.

    def __hash__(self) -> int:
        return hash(self.data)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        body = data[len(mark) :]
        declared = _MARKS.get(mark, "utf-8")
        if declared != "utf-8":
            text = _try(body, declared)
            return cls(data, None if text is None or "\0" in text else text, declared, mark)
        if b"\0" in body:
            encoding = _unmarked_utf16(body)
            text = _try(body, encoding) if encoding else None
            return cls(data, None if text is None or "\0" in text else text, encoding or "utf-8", mark)
        try:
            return cls(data, body.decode(), "utf-8", mark)
        except UnicodeDecodeError:
            for encoding in _guesses(body):
                if (text := _try(body, encoding)) is not None:
                    return cls(data, text, encoding, mark)
        return cls(data, body.decode("latin-1"), "latin-1", mark)

    @classmethod
    def new(cls, text: str) -> Self:
        mark = codecs.BOM_UTF8 if text.startswith("\ufeff") else b""
        return cls(mark, "", mark=mark).with_text(text.removeprefix("\ufeff"))

    def with_text(self, text: str) -> Self:
        """The same kind of file, holding other text."""
        try:
            body = _encode(text, self.encoding)
            # Some codecs quietly write a look-alike, as Shift JIS writes a backslash for the yen sign.
            if self.encoding.startswith("utf-") or body.decode(self.encoding) == text:
                return type(self)(self.mark + body, text, self.encoding, self.mark)
            misfit = "".join(x for x in dict.fromkeys(text) if x.encode(self.encoding).decode(self.encoding) != x)
        except UnicodeEncodeError as error:
            misfit = text[error.start : error.end]
        raise HermesError(
            f"The file is encoded as {self.encoding}, which cannot hold {misfit[:20]!r}. "
            "Use an escape sequence, or ask the user whether to convert the file."
        )


def data_of(content: Content | None) -> bytes | None:
    return content.data if content else None


def content_of(data: bytes | None) -> Content | None:
    return None if data is None else Content.decode(data)


def size_of(*contents: Content | None) -> int:
    return sum(len(content.data) for content in contents if content)


def _encode(text: str, encoding: str) -> bytes:
    if encoding == _STRAYS:
        return _HIDDEN.sub(lambda found: found[0].translate(_REVEAL), text).encode("utf-8", "surrogateescape")
    return text.encode(encoding)


def _try(body: bytes, encoding: str) -> str | None:
    try:
        if encoding == _STRAYS:
            text = _ESCAPED.sub(lambda found: found[0].translate(_HIDE), body.decode("utf-8", "surrogateescape"))
        else:
            text = body.decode(encoding)
        return text if _encode(text, encoding) == body else None
    except (UnicodeError, LookupError):
        return None


def _unmarked_utf16(body: bytes) -> str | None:
    sample = body[:4096]
    for encoding, high, low in (("utf-16-le", sample[1::2], sample[::2]), ("utf-16-be", sample[::2], sample[1::2])):
        if high.count(0) > 0.8 * len(high) > 0 and not re.search(rb"[\0-\x08]", low):
            return encoding
    return None


def _guesses(body: bytes) -> list[str]:
    # The sample is of the lines that are not ASCII, wherever in the file they are.
    odd = b"".join(line for line in io.BytesIO(body) if not line.isascii())
    sample = odd[: odd.find(b"\n", _SAMPLE_BYTES) + 1 or len(odd)][: 2 * _SAMPLE_BYTES]
    escaped = sample.decode("utf-8", "surrogateescape")
    if len(re.findall("[^\0-\x7f\udc80-\udcff]", escaped)) >= sum(map(len, _ESCAPED.findall(escaped))):
        return [_STRAYS]
    guesses = [name.decode() for name in _DECLARED.findall(body[:200])]
    # Western text has its accents one at a time. Detectors take short samples of it for something exotic.
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum(map(len, runs)) > 1.5 * len(runs):
        from charset_normalizer import from_bytes

        guesses += [match.encoding for match in from_bytes(sample)]
    # An edit to ASCII text must be ASCII bytes, which rules out UTF-16 and EBCDIC.
    return [name for name in (*guesses, "cp1252") if _try(b"a = 1\n", name) == "a = 1\n"]
