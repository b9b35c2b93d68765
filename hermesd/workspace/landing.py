"""Writes an approved proposal, all of it or none, and cleans up after a crash in the middle."""

import contextlib
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import Struct, structs

from hermesd.core.entries import Edited, FileEdit, Noticed
from hermesd.core.errors import HermesError
from hermesd.core.text import clip, fenced
from hermesd.store import edits, sessions
from hermesd.store.database import Database, Statement
from hermesd.workspace import diffing, disk
from hermesd.workspace.content import Content
from hermesd.workspace.files import Files, View
from hermesd.workspace.proposal import Change, Proposal, describe_change, rebase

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
        return Change(self.before.path, self.before.real, self.before.content, self.after.content, self.before.mode)


class Lander(Struct, frozen=True):
    files: Files
    database: Database
    session: str
    record: Record

    async def land(self, proposal: Proposal, entry: Edited) -> list[Landed]:
        """`entry` says what kind of edit this is; its files are filled in."""
        async with contextlib.AsyncExitStack() as locks:
            for real in sorted({step.real for step in proposal.steps}):
                await locks.enter_async_context(self.files.desk.lock(real))
            plan = [await self._recheck(step) for step in proposal.steps]
            with anyio.CancelScope(shield=True):
                return await self._write_all(plan, entry)
        raise AssertionError("A shielded scope is not cancelled")

    async def remember(self, changes: Iterable[Change]) -> None:
        """Log changes that something else has made, so that they can be undone."""
        files, blobs = await to_thread.run_sync(_stored, self.session, list(changes))
        await self.record(Edited(files), [blobs])

    async def _recheck(self, step: Change) -> tuple[Change, View, Content | None]:
        view = await self.files.open(step.path)
        if view.real != step.real:
            raise HermesError(f"Nothing was written: {step.path} now leads to {view.real}, which was not approved.")
        await self.files.check_editable(view)
        try:
            if view.content == step.base:
                return step, view, step.result
            return step, view, await to_thread.run_sync(rebase, step.base, step.result, view.content)
        except diffing.Conflict:
            changed = clip(await to_thread.run_sync(describe_change, step.base, view.content), 4000)
            raise HermesError(
                f"Nothing was written: {step.path} was changed in the same place meanwhile, and that change stands."
                f"\n{fenced(changed, 'diff')}"
            ) from None

    async def _write_all(self, plan: list[tuple[Change, View, Content | None]], entry: Edited) -> list[Landed]:
        intended = [Change(view.path, view.real, view.content, new, view.mode or step.mode) for step, view, new in plan]
        files, blobs = await to_thread.run_sync(_stored, self.session, intended)
        journal = secrets.token_hex(8)
        await self.database.write(blobs, edits.beginning(journal, self.session, structs.replace(entry, files=files)))
        if any(disk.needs_writing_in_place(view.real, view.status) for _, view, _ in plan):
            await self.database.flush()  # A power cut can tear such a write, and only the journal could mend it.
        new_folders = {p for _, view, _ in plan if not view.status for p in view.real.parents if not p.exists()}
        landed: list[Landed] = []
        try:
            for step, view, content in plan:
                after = view if content == view.content else await self.files.write(view, content, step.mode)
                landed.append(Landed(step, view, content, after))
                if after.content == view.content != content:
                    raise HermesError(f"{view.path} reads back unchanged: the editor did not keep the edit.")
        except (HermesError, OSError) as error:
            outcome = await self._roll_back(landed, new_folders)
            with contextlib.suppress(HermesError):  # On a full disk the row stays, and the next start removes it.
                await self.database.write(edits.finishing(journal))
            raise HermesError(f"{error} {outcome}") from None
        statements = [edits.finishing(journal)]
        if any(item.after.content != item.written for item in landed):
            files, blobs = await to_thread.run_sync(_stored, self.session, [item.change for item in landed])
            statements.append(blobs)
        await self.record(structs.replace(entry, files=files), statements)
        return landed

    async def _roll_back(self, landed: list[Landed], new_folders: set[Path]) -> str:
        stuck = []
        for item in reversed(landed):
            try:
                now = await self.files.open(item.before.path)
                earlier = rebase(item.after.content, item.before.content, now.content)
                if earlier != now.content:
                    await self.files.write(now, earlier, item.before.mode)
            except (HermesError, OSError, diffing.Conflict):
                logger.exception("Could not roll back %s", item.before.path)
                stuck.append(str(item.before.path))
        for folder in sorted(new_folders, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        return f"These files were edited and could not be put back: {', '.join(stuck)}" if stuck else "Nothing changed."


def _stored(session: str, changes: list[Change]) -> tuple[tuple[FileEdit, ...], Statement]:
    def name(content: Content | None) -> str | None:
        return edits.digest(content.data) if content else None

    files = tuple(FileEdit(str(c.path), name(c.base), name(c.result), c.mode) for c in changes)
    return files, edits.saving_blobs(session, {x.data for c in changes for x in (c.base, c.result) if x})


async def recover(database: Database) -> None:
    """Settle each edit that a crash interrupted: keep it if every file was written, else put those back that were."""
    for journal, session, entry in await edits.unfinished(database):
        try:
            kept = await _settle(database, session, entry)
            names = ", ".join(file.path for file in entry.files)
            outcome = entry if kept else Noticed(f"An edit to {names} was interrupted, and has been rolled back.")
            position = await sessions.next_position(database, session)
            await database.write(
                sessions.appending(session, position, [(time.time(), outcome)]), edits.finishing(journal)
            )
        except (HermesError, OSError):
            logger.exception("Could not settle an interrupted edit; the next start will try again")


async def _settle(database: Database, session: str, entry: Edited) -> bool:
    written, complete = [], True
    for file in entry.files:
        real = Path(file.path).resolve()
        disk.temporary_path(real).unlink(missing_ok=True)
        before, after = await edits.read_sides(database, session, file)
        found = disk.read(real)
        now = found[0] if found else None
        if now == after:
            written.append((real, before, file.mode))
        elif now == before:
            complete = False
        elif found and before and after and found[1].st_nlink > 1 and _is_torn(before, after, found[0]):
            written.append((real, before, file.mode))
            complete = False
    if written and complete:
        return True
    for real, before, mode in written:
        disk.write(real, before, mode)
    return False


def _is_torn(before: bytes, after: bytes, now: bytes) -> bool:
    """Whether the file is the start of the new bytes and the rest of the old, as a write in place leaves it."""
    grown = before + after[len(before) :]
    done = next((n for n, (a, b) in enumerate(zip(now, after, strict=False)) if a != b), min(len(now), len(after)))
    return len(now) >= len(before) and now[done:] == grown[done : len(now)]
