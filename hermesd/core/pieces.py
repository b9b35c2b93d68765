"""JSON that holds images, encoded a piece at a time. Encoding megabytes at once would stall the event loop."""

from collections.abc import Iterator

import msgspec

PIECE_CHARS = 256 * 1024
_PLACE = b"\0"  # Encoded JSON never holds this byte.


class LongString:
    """Stands for the string that its texts make together."""

    def __init__(self, *texts: str) -> None:
        self.texts = texts

    def __str__(self) -> str:
        return "".join(self.texts)


class EncodedJson:
    """Encodes a value at once, except for each LongString in it."""

    def __init__(self, value: object) -> None:
        self.left_out: list[LongString] = []
        self.data = msgspec.json.encode(value, enc_hook=self._leave_out)

    def pieces(self) -> Iterator[bytes]:
        """The whole of the JSON, with those strings in small pieces."""
        *befores, last = self.data.split(_PLACE)
        for before, string in zip(befores, self.left_out, strict=True):
            yield before
            for text in string.texts:
                yield from (msgspec.json.encode(piece)[1:-1] for piece in sliced(text))
        yield last

    def _leave_out(self, value: object) -> msgspec.Raw:
        if not isinstance(value, LongString):
            raise NotImplementedError(f"{type(value).__name__} has no JSON form")
        self.left_out.append(value)
        return msgspec.Raw(b'"%s"' % _PLACE)


def sliced(text: str) -> Iterator[str]:
    return (text[start : start + PIECE_CHARS] for start in range(0, len(text), PIECE_CHARS))
