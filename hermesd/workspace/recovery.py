"""Settles the edits that a crash interrupted: one stays if every file has it, and is otherwise taken out of all."""

import contextlib
import logging
import os
import time
from pathlib import Path

from anyio import to_thread

from hermesd.core.entries import Edited, Entry, FileEdit, Noticed
from hermesd.core.errors import HermesError
from hermesd.store import edits, sessions
from hermesd.store.database import Database
from hermesd.workspace import disk, merging
from hermesd.workspace.content import content_of, data_of
from hermesd.workspace.proposal import holds, rebase

logger = logging.getLogger(__name__)


async def recover(database: Database) -> None:
    """Settles every unfinished edit in the journal. It must run before any session is open."""
    for journal, session, entry in await edits.unfinished(database):
        try:
            sides = [await edits.read_sides(database, session, file) for file in entry.files]
            outcome = await to_thread.run_sync(_settle, entry, sides)
            position = await sessions.next_position(database, session)
            appending = sessions.appending(session, position, [(time.time(), outcome)])
            await database.write(appending, edits.finishing(journal))
        except (HermesError, OSError) as error:
            logger.warning("An interrupted edit is not settled, and the next start will try again: %s", error)


class _File:
    def __init__(self, edit: FileEdit, before: bytes | None, after: bytes | None) -> None:
        self.edit = edit
        self._real = Path(os.path.realpath(edit.path))
        self._status: os.stat_result | None = None
        self.edited: bool | None = None  # None where something else has since changed the same place
        with contextlib.suppress(OSError):
            disk.temporary_path(self._real).unlink()
        try:
            data, self._status = disk.read(self._real) or (None, None)
        except HermesError:
            return
        self._before, self._after, self._now = map(content_of, (before, after, data))
        in_place = disk.needs_writing_in_place(self._real, self._status)
        self.torn = in_place and data not in (before, after) and _is_torn(before or b"", after or b"", data or b"")
        self.edited = self.torn or holds(self._now, self._before, self._after)

    def roll_back(self) -> None:
        try:
            earlier = self._before if self.torn else rebase(self._after, self._before, self._now)
        except merging.Conflict:
            self.edited = None
            return
        disk.write_over(self._real, data_of(earlier), self._status, self.edit.mode)


def _settle(entry: Edited, sides: list[tuple[bytes | None, bytes | None]]) -> Entry:
    files = [_File(edit, *pair) for edit, pair in zip(entry.files, sides, strict=True)]
    if all(file.edited and not file.torn for file in files):
        return entry
    for file in reversed(files):
        if file.edited:
            file.roll_back()
    text = f"An edit to {', '.join(file.path for file in entry.files)} was interrupted, and is rolled back on disk."
    if unclear := [file.edit.path for file in files if file.edited is None]:
        text += f" These had changed again, and were left as they are: {', '.join(unclear)}."
    return Noticed(text)


def _is_torn(before: bytes, after: bytes, now: bytes) -> bool:
    """Whether the file is the start of the new bytes and the rest of the old, as a write in place leaves it."""
    grown = before + after[len(before) :]
    done = next((n for n, (a, b) in enumerate(zip(now, after, strict=False)) if a != b), min(len(now), len(after)))
    return len(now) >= len(before) and now[done:] == grown[done : len(now)]
