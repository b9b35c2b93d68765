"""`/worktree`: a session works in a separate copy of the repository, and merges it back as one proposal."""

from anyio import get_cancelled_exc_class, to_thread

from hermesd.agent import Command, Feature, Turn
from hermesd.core.entries import Isolated, Noted
from hermesd.core.errors import HermesError, InvalidInput, TurnFailed
from hermesd.tools.worktree_merge import bring_back, put_away
from hermesd.tools.worktree_setup import prepare
from hermesd.workspace import worktrees


async def _command(turn: Turn, argument: str) -> str:
    action, _, name = argument.partition(" ")
    current, name = turn.history.worktree, name.strip()
    if action == "list":
        found = await to_thread.run_sync(worktrees.of_folder, turn.home, turn.session.folder)
        rows = [f"- `{x.name}`{' (this session)' if x.name == current else ''}: {x.folder}" for x in found]
        return "\n".join(rows) or "There are no worktrees of this folder."
    if turn.session.turns.background:
        raise TurnFailed("A subagent is working in this folder. Use `/subagents wait` or `/subagents stop` first.")
    if action in ("", "enter"):
        return f"This session works in {turn.cwd}." if current else await _enter(turn, name)
    if action not in ("merge", "leave"):
        raise InvalidInput("Use `/worktree`, or `/worktree` with merge, leave, list or enter NAME.")
    if not (name or current):
        raise InvalidInput("This session is not in a worktree. Name one from `/worktree list`.")
    if current:
        await turn.session.jobs.end_all()
        await turn.commit(Isolated())
        await turn.commit(Noted(f"You have left the worktree. The working directory is {turn.session.folder} again."))
    outside = Turn(turn.session, turn.frontend)
    try:
        worktree = await _find(outside, name or current or "")
    except HermesError:
        if name:
            raise
        return f"The worktree is gone. This session works in {turn.session.folder} again."
    if action == "leave":
        return await put_away(outside, worktree) or "The worktree had no unmerged work, and is removed."
    text = await bring_back(outside, worktree)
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
    where = f"The working directory is now {worktree.cwd}, a git worktree."
    await turn.commit(Noted(f"{where} Work only there; ignored files are absent, unless they were copied or set up."))
    reply = f"This session now works in {worktree.cwd}. `/worktree merge` brings its changes back as one proposal."
    try:
        remarks = [] if name else await prepare(Turn(turn.session, turn.frontend))
    except get_cancelled_exc_class():
        await turn.notify(f"The worktree's set-up was cancelled. {reply}")
        raise
    return " ".join([reply, *remarks])


async def _find(turn: Turn, name: str) -> worktrees.Worktree:
    worktree = await to_thread.run_sync(worktrees.find, turn.home, name)
    if not turn.session.folder.is_relative_to(worktree.origin):
        raise InvalidInput(f"That is a worktree of {worktree.origin}.")
    return worktree


class Worktrees(Feature):
    commands = (Command("worktree", "Work in a separate copy of the repository", _command, "merge | leave | list"),)
