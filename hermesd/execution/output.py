"""A command's output, in bounded memory however much it prints."""

import codecs
import re

_HEAD_CHARS = 50_000
_TAIL_CHARS = 200_000
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[()]?[0-~])|[\x00-\x08\x0e-\x1f\x7f-\x9f]"
)


class Output:
    def __init__(self) -> None:
        self.length = 0
        self._head = ""
        self._tail = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        text = self._decoder.decode(data, final=not data)
        self.length += len(text)
        self._head += text[: _HEAD_CHARS - len(self._head)]
        self._tail += text
        if len(self._tail) > 2 * _TAIL_CHARS:
            self._tail = self._tail[-_TAIL_CHARS:]

    def since(self, start: int, limit: int) -> str:
        """The text from a position on. Beyond the limit the middle goes, and the larger share is the end's."""
        wanted, limit = self.length - start, min(max(limit, 100), _TAIL_CHARS)
        first = self.length - len(self._tail)
        if wanted <= limit:
            return readable(self._tail[start - first :])
        head = (self._tail[start - first :] if start >= first else self._head[start:])[: limit // 4]
        tail = self._tail[-(limit - len(head)) :]
        return f"{readable(head)}\n[… {wanted - len(head) - len(tail):,} characters left out …]\n{readable(tail)}"


def readable(text: str) -> str:
    """Without escape sequences, and with each progress bar in its last state."""
    text = _ESCAPES.sub("", text)
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
