"""An unapplied change to some files, and the hunks into which a reviewer can split it."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct, structs

from hermesd.core.entries import Diff
from hermesd.core.frontend import Hunk
from hermesd.core.text import clip
from hermesd.workspace import diffing
from hermesd.workspace.content import Content
from hermesd.workspace.diffing import Splice
from hermesd.workspace.lines import split, to_lf

_MAX_TRIVIAL_GAP_LINES = 2
_LOGGED_WHOLE_CHARS = 16_000
_LOGGED_CHARS = 200_000
_LOGGED_REGIONS = 200


class Change(Struct, frozen=True):
    path: Path
    real: Path
    base: Content | None  # None creates the file
    result: Content | None  # None deletes it
    mode: int | None = None  # for a file that is created
    origin: "Change | None" = None  # for a rename, the deletion that goes with this creation

    @property
    def texts(self) -> tuple[str | None, str]:
        """Before and after, as a reviewer sees them."""
        base = self.origin.base if self.origin else self.base
        return None if base is None else _shown(base), "" if self.result is None else _shown(self.result)

    def diffs(self, whole_below_chars: int) -> list[Diff]:
        """The whole file where it is small enough, else just the regions that change."""
        old, new = self.texts
        if len(old or "") + len(new) <= whole_below_chars:
            return [Diff(str(self.path), old, new)]
        if old is None:
            return [Diff(str(self.path), None, new)]
        return [
            Diff(str(self.path), "".join(lines), "".join(diffing.apply(lines, changes)))
            for _, lines, changes in diffing.excerpts(old, new)
        ]


class Proposal:
    def __init__(self, changes: Sequence[Change]) -> None:
        self.changes = tuple(change for change in changes if change.base != change.result)

    @property
    def steps(self) -> list[Change]:
        """The changes with each rename as its two halves, creation first."""
        return [step for change in self.changes for step in (change, change.origin) if step]

    @property
    def hunks(self) -> tuple[Hunk, ...]:
        return tuple(hunk for hunk, _, _ in self._pieces)

    def only(self, accepted: Collection[str]) -> "Proposal":
        chosen: dict[int, list[Splice | None]] = {}
        for hunk, index, splice in self._pieces:
            if hunk.id in accepted:
                chosen.setdefault(index, []).append(splice)
        changes = []
        for index, splices in chosen.items():
            change = self.changes[index]
            if change.base and change.base.text is not None and None not in splices:
                text = "".join(diffing.apply(split(change.base.text), filter(None, splices)))
                change = structs.replace(change, result=change.base.with_text(text))
            changes.append(change)
        return Proposal(changes)

    @cached_property
    def _pieces(self) -> list[tuple[Hunk, int, Splice | None]]:
        """Each hunk, the index of its change, and its splice unless it stands for the whole change."""
        pieces: list[tuple[Hunk, int, Splice | None]] = []
        for index, change in enumerate(self.changes):
            for start, old, new, splice in _parts(change):
                pieces.append((Hunk(f"h{len(pieces) + 1}", str(change.path), start, old, new), index, splice))
        return pieces


def logged_diffs(changes: Sequence[Change]) -> tuple[Diff, ...]:
    """Diffs small enough to store with a call. The whole contents are stored apart, for undo."""
    return tuple(
        Diff(diff.path, diff.old_text and clip(diff.old_text, _LOGGED_CHARS), clip(diff.new_text, _LOGGED_CHARS))
        for change in changes
        for diff in change.diffs(_LOGGED_WHOLE_CHARS)[:_LOGGED_REGIONS]
    )


def _parts(change: Change) -> Iterator[tuple[int, str, str, Splice | None]]:
    base, result = change.base, change.result
    if base is None or result is None or base.text is None or result.text is None or base.text == result.text:
        old, new = change.texts
        yield 1, old or "", new, None
        return
    lines = split(base.text)
    joined: list[Splice] = []
    for splice in diffing.splices(lines, split(result.text)):
        # A diff lines up the blank lines and braces of a rewritten block, but its pieces make no sense alone.
        gap = lines[joined[-1].stop : splice.start] if joined else []
        if joined and len(gap) <= _MAX_TRIVIAL_GAP_LINES and not re.search(r"\w", "".join(gap)):
            before = joined.pop()
            splice = Splice(before.start, splice.stop, (*before.lines, *gap, *splice.lines))
        joined.append(splice)
    for splice in joined:
        yield splice.start + 1, to_lf("".join(lines[splice.start : splice.stop])), to_lf("".join(splice.lines)), splice


def _shown(content: Content) -> str:
    return f"(binary, {len(content.data):,} bytes)\n" if content.text is None else to_lf(content.text)


def rebase(base: Content | None, result: Content | None, now: Content | None) -> Content | None:
    """Carry a change over to a file that has moved on. Raises diffing.Conflict."""
    if _data(now) in (_data(base), _data(result)):
        return result
    if not (base and result and now) or base.text is None or result.text is None or now.text is None:
        raise diffing.Conflict
    return now.with_text(diffing.merge(base.text, result.text, now.text))


def _data(content: Content | None) -> bytes | None:
    return content.data if content else None


def describe_change(base: Content | None, now: Content | None) -> str:
    if now is None:
        return "It was deleted."
    if base is None:
        return "It was created."
    return diffing.unified(_shown(base), _shown(now))
