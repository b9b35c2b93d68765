"""Plain text for terminals. Text from a model, a command or a file never reaches one with its escape sequences."""

import difflib
import io
import os
import re
from collections.abc import Iterator
from datetime import datetime

STOP_NOTES = {
    "cancelled": "Cancelled.",
    "max_tokens": "Stopped: the reply reached the model's output limit.",
    "max_turn_requests": "Stopped: the turn reached a limit.",
    "refusal": "Stopped: the model refused.",
}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """Spells out the control characters."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


class _Matcher(difflib.SequenceMatcher[str]):
    """Aligns lines as the daemon does for its hunks. difflib's own way can take many seconds."""

    def __init__(self, before: list[str], after: list[str]) -> None:
        from rapidfuzz.distance import Indel

        super().__init__()
        self._blocks = Indel.opcodes(before, after).as_matching_blocks()

    def get_matching_blocks(self) -> list[difflib.Match]:
        return [difflib.Match(block.a, block.b, block.size) for block in self._blocks]


def diff_rows(old: str | None, new: str) -> Iterator[tuple[int | None, str]]:
    """Gives the rows of a unified diff, each with its line number. They hold nothing that a reviewer could not see."""
    from hermesd.core.suspicion import unhidden

    before, after = (io.StringIO(text or "", newline=None).readlines() for text in (old, new))
    for group in _Matcher(before, after).get_grouped_opcodes():
        spans = (group[0][1], group[-1][2]), (group[0][3], group[-1][4])
        yield None, "@@ -{} +{} @@".format(*(f"{start + (stop > start)},{stop - start}" for start, stop in spans))
        for tag, start, stop, first, last in group:
            rows = [(at, "-" + before[at]) for at in range(start, stop) if tag != "equal"]
            rows += [(at, (" " if tag == "equal" else "+") + after[at]) for at in range(first, last)]
            for at, row in rows:
                yield at + 1, unhidden(escaped(row.removesuffix("\n")))
                if not row.endswith("\n"):
                    yield None, "\\ No newline at end of file"


def short_path(path: str) -> str:
    """Spells a path from the current folder if it is inside it, else from the home folder or the root."""
    for folder, short in ((os.getcwd(), ""), (os.path.expanduser("~"), "~/")):
        if path.startswith(folder + os.sep):
            return short + path[len(folder) + 1 :]
    return path


def local_time(iso_time: str) -> str:
    return f"{datetime.fromisoformat(iso_time).astimezone():%Y-%m-%d %H:%M}"
