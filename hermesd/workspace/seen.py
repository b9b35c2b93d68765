"""What the model believes each file to hold, so that an overwrite from memory cannot undo the user's work."""

import threading
from collections.abc import Mapping
from pathlib import Path

from hermesd.core.errors import HermesError
from hermesd.core.text import clip, fenced
from hermesd.store.edits import digest
from hermesd.workspace import diffing, merging
from hermesd.workspace.lines import split, to_lf
from hermesd.workspace.matching import Mismatch
from hermesd.workspace.proposal import Change

_MAX_KEPT_CHARS = 8_000_000


class Seen:
    """Remembers the text last shown of each file. Digests are logged; only recent texts are kept, for merging."""

    def __init__(self, digests: Mapping[str, str]) -> None:
        self._digests = digests
        self._texts: dict[str, str] = {}  # by digest
        self._chars = 0
        self._noting = threading.Lock()  # Calls run side by side, large ones in threads.

    def note(self, real: Path, text: str) -> dict[str, str]:
        """Notes that the model has seen this text, and returns what to log with the call."""
        text = to_lf(text)
        name = digest(text.encode())
        with self._noting:
            self._chars += len(text) - len(self._texts.pop(name, ""))
            self._texts[name] = text
            while self._chars > _MAX_KEPT_CHARS:
                self._chars -= len(self._texts.pop(next(iter(self._texts))))
        return {str(real): name}

    def note_page(self, real: Path, text: str, page: range) -> dict[str, str]:
        """Notes that the model has read these lines, counted from 0, but not what has changed elsewhere."""
        text, earlier = to_lf(text), self._texts.get(self._digests.get(str(real), ""))
        if earlier is None or earlier == text:
            return self.note(real, text)
        lines, old = split(text), split(earlier)
        changes = ((c, c.start < c.stop) for c in diffing.splices(lines, old))
        unseen = [c for c, replaces in changes if c.stop < page.start + replaces or c.start > page.stop - replaces]
        return self.note(real, "".join(diffing.apply(lines, unseen)))

    def note_edit(self, change: Change) -> dict[str, str]:
        """Notes that the model knows its own edit, but not whatever else had changed since it read the file."""
        if change.result is None or change.result.text is None:
            return {str(change.real): ""}
        base, result = to_lf(change.base.text or "") if change.base else "", to_lf(change.result.text)
        name = self._digests.get(str(change.real))
        if not name or change.base is None or name == digest(base.encode()):
            return self.note(change.real, result)
        try:
            return self.note(change.real, merging.merge(base, result, self._texts[name]))
        except (KeyError, merging.Conflict):
            return {}

    def overwrite(self, real: Path, now: str, wanted: str) -> str:
        """The LF text to write in place of `now`: the model's, with the changes that it has not seen."""
        now, wanted = to_lf(now), to_lf(wanted)
        name = self._digests.get(str(real))
        if not name or name == digest(now.encode()):
            return wanted
        if (earlier := self._texts.get(name)) is None:
            raise HermesError(f"{real} has changed since you read it. Read it again, and keep those changes.")
        try:
            # An overwrite that would merely be merged away is meant to take back the very change it has not seen.
            if (merged := merging.merge(earlier, wanted, now)) != now or wanted == now:
                return merged
        except merging.Conflict:
            pass
        raise Mismatch(
            f"{real} has changed since you read it, and this would undo that. Read it again, and keep this change:\n"
            + fenced(clip(diffing.unified(earlier, now), 4000), "diff")
        )
