"""Writes an approved proposal, all of it or none."""

import contextlib
import logging
import secrets
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import Struct, structs

from hermesd.core.entries import Edited, Entry, FileEdit, Folder, NodeEdit, Noted, Noticed
from hermesd.core.errors import EditorStalled, HermesError
from hermesd.core.tasks import offload
from hermesd.core.text import clip, fenced
from hermesd.store import edits
from hermesd.store.database import Database, Statement
from hermesd.workspace import disk, merging
from hermesd.workspace.content import Content, data_of, size_of
from hermesd.workspace.files import Files, View, open_on_disk
from hermesd.workspace.lines import to_lf
from hermesd.workspace.matching import Mismatch
from hermesd.workspace.proposal import Change, Proposal, describe_change, holds, rebase
from hermesd.workspace.snapshots import Difference

logger = logging.getLogger(__name__)

# Appends an entry to the session's log, in one transaction with the statements.
Record = Callable[[Entry, list[Statement]], Awaitable[None]]


class Landed(Struct, frozen=True):
    approved: Change
    before: View
    written: Content | None  # the approved result, merged with what had changed meanwhile
    after: View  # differs from `written` if the editor formats on save

    @property
    def change(self) -> Change:
        return _change(self.approved, self.before, self.after.content)


class _Step(Struct, frozen=True):
    approved: Change
    view: View
    content: Content | None
    only_in_buffer: bool = False  # it was written, and the editor did not save it


class Lander(Struct, frozen=True):
    files: Files
    database: Database
    session: str
    record: Record
    stored: set[str] = set()  # digests that the database is known to hold

    async def land(self, proposal: Proposal, entry: Edited) -> list[Landed]:
        """Rechecks and writes every file, and logs the edit as `entry` with its files filled in."""
        async with contextlib.AsyncExitStack() as locks:
            for real in sorted({step.real for step in proposal.steps}):
                await locks.enter_async_context(self.files.shared.lock(real))
            try:
                plan = [await self._recheck(step, entry) for step in proposal.steps]
            except HermesError as error:
                kind = Mismatch if isinstance(error, Mismatch) else HermesError
                raise kind(f"Nothing was written: {error}") from None
            with anyio.CancelScope(shield=True):
                landed = await self._write_all(plan, entry)
        return landed

    async def remember(self, changes: Sequence[Difference], entry: Edited) -> None:
        """Log what a command has changed, so that it can be undone."""
        contents = [data for change in changes for data in (change.before, change.after)]
        names, blobs = await self._blobs(contents)
        files = (
            FileEdit(change.path, before, after, change.mode, change.only_copy, change.source, change.uncertain)
            for change, before, after in zip(changes, names[::2], names[1::2], strict=True)
        )
        await self.record(structs.replace(entry, files=tuple(files)), [blobs])

    async def store(self, contents: list[bytes | None]) -> list[str | None]:
        """Stores contents that an entry will refer to, and returns their digests."""
        names, blobs = await self._blobs(contents)
        await self.database.write(blobs)
        return names

    async def _recheck(self, step: Change, entry: Edited) -> _Step:
        view = await self.files.open(step.path)
        if view.real != step.real:
            raise HermesError(f"{step.path} now leads to {view.real}, which was not approved.")
        if view.obstacle and entry.action != "edit":
            # Commands make and change read-only files, and the user has asked to take that back.
            view = structs.replace(view, obstacle=None, editor=view.editor if view.unsaved else None)
        await self.files.check_editable(view)
        content = step.result
        if view.content != step.base:
            try:
                content = await to_thread.run_sync(rebase, step.base, step.result, view.content)
            except merging.Conflict:
                changed = clip(await to_thread.run_sync(describe_change, step.base, view.content), 4000)
                raise Mismatch(
                    f"{step.path} was changed in the same place meanwhile, and that change stands."
                    f"\n{fenced(changed, 'diff')}"
                ) from None
        if size_of(content) > disk.MAX_FILE_BYTES:
            raise HermesError(f"{step.path} would grow beyond the limit of {disk.MAX_FILE_BYTES:,} bytes.")
        return _Step(step, view, content)

    async def _write_all(self, plan: list[_Step], entry: Edited) -> list[Landed]:
        intended = [_change(step.approved, step.view, step.content) for step in plan]
        files, blobs = await self._stored(intended)
        journal, abandoned = secrets.token_hex(8), self.files.shared.abandoned
        stale = list(abandoned)
        beginning = edits.beginning(journal, self.session, structs.replace(entry, files=files))
        await self.database.write(blobs, beginning, *map(edits.finishing, stale))
        self.stored.update(row[1] for row in blobs[1])
        abandoned[:] = [row for row in abandoned if row not in stale]
        new_folders = {p for step in plan if not step.view.status for p in step.view.real.parents if not p.exists()}
        landed: list[Landed] = []
        doubtful: list[_Step] = []  # the write under way, which an editor may have made although it failed
        try:
            if any(disk.needs_writing_in_place(step.view.real, step.view.status) for step in plan):
                await self.database.flush()  # A power cut can tear such a write, and only the journal could mend it.
            for step in plan:
                if landed and step.view.editor:
                    step = await self._recheck(step.approved, entry)  # The user has had time to type.
                doubtful = [step] if step.view.editor else []
                landed.append(await self._write(step))
                doubtful = []
            statements = [edits.finishing(journal)]
            if (actual := [item.change for item in landed]) != intended:
                files, blobs = await self._stored(actual)
                statements.append(blobs)
            folders = [NodeEdit(str(x), None, Folder(x.stat().st_mode & 0o7777)) for x in new_folders if x.is_dir()]
            await self.record(structs.replace(entry, files=files, nodes=(*entry.nodes, *folders)), statements)
        except (HermesError, OSError) as error:
            outcome = await self._roll_back(landed, doubtful, new_folders, isinstance(error, EditorStalled))
            if isinstance(error, EditorStalled):
                self.files.shared.late_writes.start(self._take_back_later(doubtful[0], error.answer))
            try:
                await self.database.write(edits.finishing(journal))
            except HermesError:
                abandoned.append(journal)
            raise HermesError(f"{error} {outcome}") from None
        return landed

    async def _write(self, step: _Step) -> Landed:
        view, content = step.view, step.content
        after = view if content == view.content else await self.files.write(view, content, step.approved.mode)
        if after.content != content and await to_thread.run_sync(holds, after.content, view.content, content) is False:
            raise HermesError(f"{view.path} reads back without the edit: the editor did not keep it.")
        return Landed(step.approved, view, content, after)

    async def _roll_back(self, landed: list[Landed], doubtful: list[_Step], folders: set[Path], stalled: bool) -> str:
        written = [_Step(x.approved, x.before, x.after.content, x.after.unsaved) for x in landed] + doubtful
        stuck = [str(step.view.path) for step in reversed(written) if not await self._take_back(step, stalled)]
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if stuck:
            return f"The edit was taken back, but these may still hold part of it, so read them: {', '.join(stuck)}"
        if stalled:
            return "The edit was taken back. If the editor still makes that write, it will be taken back as well."
        return "Nothing changed."

    async def _take_back(self, step: _Step, stalled: bool) -> bool:
        """Undo one write through the editor, or on disk where the editor fails. Returns whether it is gone."""
        before = step.view
        for open_file in (open_on_disk,) if stalled and not step.only_in_buffer else (self.files.open, open_on_disk):
            try:
                now = await open_file(before.path)
                earlier = await to_thread.run_sync(rebase, step.content, before.content, now.content)
                if earlier == now.content:
                    # Where the editor cannot be asked, a write that it has not saved is still in its buffer.
                    return open_file is not open_on_disk or not step.only_in_buffer
                after = await self.files.write(now, earlier, before.mode)
                if await to_thread.run_sync(holds, after.content, now.content, earlier) is not False:
                    if before.editor and not now.editor and step.content:
                        before.editor.agreed[before.real] = to_lf(step.content.text or "")  # Its buffer now lags.
                    return True
            except (HermesError, OSError, merging.Conflict) as error:
                logger.warning("Could not roll back %s: %s", before.path, type(error).__name__)
        return False

    async def _take_back_later(self, step: _Step, answer: Awaitable[object]) -> None:
        with contextlib.suppress(Exception):
            await answer
        with anyio.CancelScope(shield=True), contextlib.suppress(HermesError):
            async with self.files.shared.lock(step.view.real):
                if await self._take_back(step, stalled=False):
                    return
            text = f"The editor wrote {step.view.path} late. It may hold part of an edit that was taken back."
            await self.record(Noticed(text), [])
            await self.record(Noted(text), [])

    async def _stored(self, changes: list[Change]) -> tuple[tuple[FileEdit, ...], Statement]:
        names, blobs = await self._blobs([data_of(side) for change in changes for side in (change.base, change.result)])
        sides = zip(changes, names[::2], names[1::2], strict=True)
        return tuple(FileEdit(str(change.path), before, after, change.mode) for change, before, after in sides), blobs

    async def _blobs(self, contents: list[bytes | None]) -> tuple[list[str | None], Statement]:
        """The digest of each content, and the statement that stores them."""

        def store() -> tuple[list[str | None], Statement]:
            names = [None if data is None else edits.digest(data) for data in contents]
            by_digest = {name: data for name, data in zip(names, contents, strict=True) if name and data is not None}
            return names, edits.saving_blobs(self.session, by_digest, self.stored)

        return await offload(sum(len(data or b"") for data in contents), store)


def _change(approved: Change, before: View, content: Content | None) -> Change:
    return Change(before.path, before.real, before.content, content, before.mode or approved.mode)
