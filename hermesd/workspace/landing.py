"""Writes an approved proposal, all of it or none."""

import contextlib
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import Struct, structs

from hermesd.core.entries import Edited, FileEdit
from hermesd.core.errors import HermesError
from hermesd.core.text import clip, fenced
from hermesd.store import edits
from hermesd.store.database import Database, Statement
from hermesd.workspace import disk, merging
from hermesd.workspace.content import Content, size_of
from hermesd.workspace.files import Files, View
from hermesd.workspace.offload import offload
from hermesd.workspace.proposal import Change, Proposal, describe_change, holds, rebase
from hermesd.workspace.recovery import recover

__all__ = ["Landed", "Lander", "Record", "recover"]

logger = logging.getLogger(__name__)

# Appends an entry to the session's log, in one transaction with the statements.
Record = Callable[[Edited, list[Statement]], Awaitable[None]]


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


class Lander(Struct, frozen=True):
    files: Files
    database: Database
    session: str
    record: Record
    stored: set[str | None] = set()  # digests that the database is known to hold

    async def land(self, proposal: Proposal, entry: Edited) -> list[Landed]:
        """`entry` says what kind of edit this is; its files are filled in."""
        async with contextlib.AsyncExitStack() as locks:
            for real in sorted({step.real for step in proposal.steps}):
                await locks.enter_async_context(self.files.desk.lock(real))
            try:
                plan = [await self._recheck(step) for step in proposal.steps]
            except HermesError as error:
                raise HermesError(f"Nothing was written: {error}") from None
            with anyio.CancelScope(shield=True):
                return await self._write_all(plan, entry)
        raise AssertionError("A shielded scope is not cancelled")

    async def remember(self, changes: Iterable[Change]) -> None:
        """Log changes that something else has made, so that they can be undone."""
        files, blobs = await self._stored(list(changes))
        await self.record(Edited(files), [blobs])

    async def _recheck(self, step: Change) -> _Step:
        view = await self.files.open(step.path)
        if view.real != step.real:
            raise HermesError(f"{step.path} now leads to {view.real}, which was not approved.")
        await self.files.check_editable(view)
        content = step.result
        if view.content != step.base:
            try:
                content = await to_thread.run_sync(rebase, step.base, step.result, view.content)
            except merging.Conflict:
                changed = clip(await to_thread.run_sync(describe_change, step.base, view.content), 4000)
                raise HermesError(
                    f"{step.path} was changed in the same place meanwhile, and that change stands."
                    f"\n{fenced(changed, 'diff')}"
                ) from None
        if size_of(content) > disk.MAX_FILE_BYTES:
            raise HermesError(f"{step.path} would grow beyond the limit of {disk.MAX_FILE_BYTES:,} bytes.")
        return _Step(step, view, content)

    async def _write_all(self, plan: list[_Step], entry: Edited) -> list[Landed]:
        intended = [_change(step.approved, step.view, step.content) for step in plan]
        files, blobs = await self._stored(intended)
        journal, abandoned = secrets.token_hex(8), self.files.desk.abandoned
        stale = list(abandoned)
        beginning = edits.beginning(journal, self.session, structs.replace(entry, files=files))
        await self.database.write(blobs, beginning, *map(edits.finishing, stale))
        self.stored.update(file.after for file in files)
        abandoned[:] = [row for row in abandoned if row not in stale]
        new_folders = {p for step in plan if not step.view.status for p in step.view.real.parents if not p.exists()}
        landed: list[Landed] = []
        doubtful: list[_Step] = []  # the write under way, which an editor may have made although it failed
        try:
            if any(disk.needs_writing_in_place(step.view.real, step.view.status) for step in plan):
                await self.database.flush()  # A power cut can tear such a write, and only the journal could mend it.
            for step in plan:
                if landed and step.view.editor:
                    step = await self._recheck(step.approved)  # Saving the others has given the user time to type.
                doubtful = [step] if step.view.editor else []
                landed.append(await self._write(step))
                doubtful = []
            statements = [edits.finishing(journal)]
            if (actual := [item.change for item in landed]) != intended:
                files, blobs = await self._stored(actual)
                statements.append(blobs)
            await self.record(structs.replace(entry, files=files), statements)
        except (HermesError, OSError) as error:
            outcome = await self._roll_back(landed, doubtful, new_folders)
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

    async def _roll_back(self, landed: list[Landed], doubtful: list[_Step], new_folders: set[Path]) -> str:
        stuck = []
        written = [(item.before, item.after.content) for item in landed] + [(x.view, x.content) for x in doubtful]
        for before, content in reversed(written):
            try:
                now = await self.files.open(before.path)
                earlier = await to_thread.run_sync(rebase, content, before.content, now.content)
                if earlier != now.content:
                    await self.files.write(now, earlier, before.mode)
            except (HermesError, OSError, merging.Conflict) as error:
                logger.warning("Could not roll back %s: %s", before.path, type(error).__name__)
                stuck.append(str(before.path))
        for folder in sorted(new_folders, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        return (
            f"These may still hold part of the edit, so read them: {', '.join(stuck)}" if stuck else "Nothing changed."
        )

    async def _stored(self, changes: list[Change]) -> tuple[tuple[FileEdit, ...], Statement]:
        fresh: dict[str, bytes] = {}

        def name(content: Content | None) -> str | None:
            if content is None:
                return None
            if (digest := edits.digest(content.data)) not in self.stored:
                fresh[digest] = content.data
            return digest

        def store() -> tuple[tuple[FileEdit, ...], Statement]:
            files = tuple(FileEdit(str(c.path), name(c.base), name(c.result), c.mode) for c in changes)
            return files, edits.saving_blobs(self.session, fresh)

        return await offload(sum(size_of(change.base, change.result) for change in changes), store)


def _change(approved: Change, before: View, content: Content | None) -> Change:
    return Change(before.path, before.real, before.content, content, before.mode or approved.mode)
