"""Unified diffs for terminals."""

import difflib
import io
from collections.abc import Iterator

from rapidfuzz.distance import Indel

from hermesd.chat.text import escaped
from hermesd.core.suspicion import unhidden


class _Matcher(difflib.SequenceMatcher[str]):
    """Aligns lines as the daemon does for its hunks. difflib's own way can take many seconds."""

    def __init__(self, before: list[str], after: list[str]) -> None:
        super().__init__()
        self._blocks = Indel.opcodes(before, after).as_matching_blocks()

    def get_matching_blocks(self) -> list[difflib.Match]:
        return [difflib.Match(block.a, block.b, block.size) for block in self._blocks]


def diff_rows(old: str | None, new: str) -> Iterator[tuple[int | None, str]]:
    """Gives the rows of a unified diff, each with its line number. They hold nothing that a reviewer could not see."""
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
