"""Working in a worktree, and bringing the result back as a proposal."""

from pathlib import Path

import anyio
from anyio import to_thread

from hermesd.agent import calls
from hermesd.agent.turn import Turn
from hermesd.core.entries import CallView, Isolated, Noted
from hermesd.core.errors import HermesError, InvalidInput, TurnFailed
from hermesd.policy.gate import Edits, Effect
from hermesd.tools.tool import Call, Host, Tool, shown
from hermesd.workspace import merging, worktrees
from hermesd.workspace.files import View
from hermesd.workspace.proposal import Change, Proposal, rebase
from hermesd.workspace.worktrees import Worktree

_RESULT_CHARS = 8000


class _Merge(Tool, frozen=True):
    name = "merge"
    worktree: Worktree

    def view(self, cwd: Path) -> CallView:
        return CallView(f"Merge the worktree {self.worktree.name}", "edit")

    async def effect(self, host: Host) -> Effect:
        return Edits(())

    async def run(self, call: Call) -> Proposal:
        return Proposal((await _unmerged(call.host, self.worktree))[0])


async def bring_back(turn: Turn, worktree: Worktree) -> tuple[str, bool]:
    """What happened, and whether the worktree is gone."""
    result = ""
    if (await _unmerged(turn, worktree))[0]:
        offered, _ = await _new_work(turn, worktree)
        result = f"{(await calls.run_own(turn, _Merge(worktree), _RESULT_CHARS)).text}\n"
        landed = [(change, (await turn.files.open(change.path)).content) for change, _ in offered]
        await to_thread.run_sync(worktrees.note_merged, worktree, landed)
        worktree = await to_thread.run_sync(worktrees.find, turn.home, worktree.name)
    left = await put_away(turn, worktree)
    return result + (left or f"All work in {worktree.name} is merged, and the worktree is removed."), not left


async def put_away(turn: Turn, worktree: Worktree) -> str | None:
    """Remove it, unless it has work that the origin lacks. Returns why it stays."""
    with anyio.CancelScope(shield=True):
        try:
            changes, stuck = await _unmerged(turn, worktree)
            if not (names := [*(shown(turn.cwd, change.path) for change in changes), *stuck]):
                await to_thread.run_sync(worktrees.remove, worktree, turn.env)
                return None
            why = f"with unmerged work: {', '.join(names[:20])}{' and more' if names[20:] else ''}."
        except HermesError as error:
            why = f"since it cannot be checked. {error}"
    return f"The worktree stays in {worktree.folder}, {why} `/worktree merge {worktree.name}` offers it again."


async def command(turn: Turn, argument: str) -> str:
    action, _, name = argument.partition(" ")
    current, name = turn.history.worktree, name.strip()
    if action == "list":
        found = await to_thread.run_sync(worktrees.of_folder, turn.home, turn.folder)
        rows = [f"- `{x.name}`{' (this session)' if x.name == current else ''}: {x.folder}" for x in found]
        return "\n".join(rows) or "There are no worktrees of this folder."
    if action in ("", "enter"):
        return f"This session works in {turn.cwd}." if current else await _enter(turn, name)
    if action not in ("merge", "leave"):
        raise InvalidInput("Use `/worktree`, or `/worktree` with merge, leave, list or enter NAME.")
    if not (name or current):
        raise InvalidInput("This session is not in a worktree. Name one from `/worktree list`.")
    if current:
        await turn.session.jobs.end_all()
        await turn.commit(Isolated())
        await turn.commit(Noted(f"You have left the worktree. The working directory is {turn.folder} again."))
    outside = Turn(turn.session, turn.frontend)
    try:
        worktree = await _find(outside, name or current or "")
    except HermesError:
        if name:
            raise
        return f"The worktree is gone. This session works in {turn.folder} again."
    if action == "leave":
        return await put_away(outside, worktree) or "The worktree had no unmerged work, and is removed."
    text, _ = await bring_back(outside, worktree)
    await turn.commit(Noted(f"The user was offered the work in the worktree. {text}"))
    return text


async def _enter(turn: Turn, name: str) -> str:
    try:
        worktree = await (
            _find(turn, name) if name else to_thread.run_sync(worktrees.create, turn.home, turn.cwd, turn.env)
        )
    except HermesError as error:
        raise TurnFailed(str(error)) from None  # Whoever asked for isolation must not go on without it.
    await turn.commit(Isolated(worktree.name))
    await turn.commit(
        Noted(
            f"The working directory is now {worktree.cwd}, a git worktree. Work only there; ignored files are absent."
        )
    )
    return f"This session now works in {worktree.cwd}. `/worktree merge` brings its changes back as one proposal."


async def _find(turn: Turn, name: str) -> Worktree:
    worktree = await to_thread.run_sync(worktrees.find, turn.home, name)
    if not turn.folder.is_relative_to(worktree.origin):
        raise InvalidInput(f"That is a worktree of {worktree.origin}.")
    return worktree


async def _new_work(host: Host, worktree: Worktree) -> tuple[list[tuple[Change, View]], list[str]]:
    """Each change since the last merge with the origin's file, and the names of changes that an edit cannot carry."""
    done, stuck = await to_thread.run_sync(worktrees.changes, worktree, host.env)
    found = []
    for change in done:
        try:
            view = await host.files.open(change.path)
        except HermesError as error:
            stuck.append(f"{shown(host.cwd, change.path)} ({error})")
        else:
            found.append((await to_thread.run_sync(worktrees.since_last_merge, worktree, change, view.content), view))
    return [(change, view) for change, view in found if change.base != change.result], stuck


async def _unmerged(host: Host, worktree: Worktree) -> tuple[list[Change], list[str]]:
    """The changes that the origin, as the user sees it, still lacks, and the names of those that cannot be made."""
    found, stuck = await _new_work(host, worktree)
    changes = []
    for change, view in found:
        try:
            result = await to_thread.run_sync(rebase, change.base, change.result, view.content)
            if result != view.content:
                await host.files.check_editable(view)
                changes.append(Change(view.path, view.real, view.content, result, change.mode))
        except merging.Conflict:
            stuck.append(f"{shown(host.cwd, change.path)} (changed in the same place on both sides)")
        except HermesError as error:
            stuck.append(f"{shown(host.cwd, change.path)} ({error})")
    return changes, stuck
