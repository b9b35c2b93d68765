"""Subagents: the model hands work to further sessions, and gets their reports.

Each has a session of its own in memory. What lasts of its work is logged in its parent's.
"""

import asyncio
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import anyio
from msgspec import Meta, Struct, structs

from hermesd.agent import Call, Feature, History, Outcome, Session, Tool, Turn, loop
from hermesd.core import entries as log
from hermesd.core.entries import CallView
from hermesd.core.errors import HermesError, InvalidInput, StorageError
from hermesd.core.frontend import CallAllowed, CallStarted, Event, Frontend, OutputStreamed, Permission, Question, Reply
from hermesd.core.text import clip, count, one_line
from hermesd.policy.gate import Effect, Reads
from hermesd.store.database import Statement
from hermesd.tools import worktree_merge
from hermesd.workspace import worktrees

Shown = TypeVar("Shown", bound=CallStarted | log.CallEnded)

_BRIEF = (
    "You are a subagent. Another agent gave you the task below and sees only your last message, so make that a whole "
    "report: what you found or changed, with paths, how you checked it, and what is left. You cannot ask questions."
)


class Subtask(Struct, frozen=True):
    goal: str
    context: str = ""
    role: Literal["leaf", "orchestrator"] | None = None


class _Slots(asyncio.Semaphore):
    """Limits how many of a session's subagents work at once."""


class _Subagent(Session):
    """A session that is not stored. It shares its parent's id, under which the files that it edits are kept."""

    def __init__(self, parent: Turn, forwarder: "_Forwarder", subtask: Subtask, worktree: str | None) -> None:
        above, limits, history = parent.session, parent.config.delegation, History()
        self.depth: int = above.depth + 1 if isinstance(above, _Subagent) else 1
        may_delegate = subtask.role == "orchestrator" and self.depth < limits.max_depth
        now, info = above.history, above.info
        withheld = now.spec.withheld + (() if may_delegate else ("delegate_task",))
        settings = log.Configured(above.mode, limits.model or now.model, now.effort, now.tools)
        spec = log.Spec(
            info.cwd, info.directories, "agent", now.spec.grants, withheld, settings, worktree or now.worktree
        )
        history.append(spec)
        super().__init__(above.services, structs.replace(info, title=forwarder.label), history, above.config, above)
        self.subscribers.join(forwarder)
        self._above, self._forwarder, self._apart = above, forwarder, worktree is not None

    async def commit(self, entry: log.Entry, also: Sequence[Statement] = (), *, skip: Frontend | None = None) -> None:
        with anyio.CancelScope(shield=True):
            async with self._committing:
                await self._pass_on(entry, also)
                self.history.append(entry)
                self.subscribers.publish(entry, self._forwarder)

    async def _pass_on(self, entry: log.Entry, also: Sequence[Statement]) -> None:
        """Logs, in the parent's session, what has to last."""
        if isinstance(entry, log.CallEnded):
            shown = structs.replace(self._forwarder.as_parents(entry), seen={}, images=(), skill=None)
            await self._above.commit(shown, also)
        elif isinstance(entry, log.Answered) and entry.usage:
            await self._above.commit(log.Spent(entry.usage), also)
        elif isinstance(entry, log.Noticed | log.Spent | log.Decided) or (
            isinstance(entry, log.Edited) and not self._apart
        ):
            await self._above.commit(entry, also)
        elif also:
            await self.services.database.write(*also)


class _Forwarder:
    """Shows a subagent's calls and requests as its parent's."""

    def __init__(self, parent: Turn, label: str) -> None:
        self.peer, self.buffers = parent.peer, parent.frontend.buffers
        self._parent, self.label = parent, label
        self._prefix = f"sub-{secrets.token_hex(4)}-"

    def publish(self, event: Event) -> None:
        if isinstance(event, CallStarted | log.CallEnded):
            self._parent.publish(self.as_parents(event))
        elif isinstance(event, CallAllowed | OutputStreamed):
            self._parent.publish(structs.replace(event, call_id=self._prefix + event.call_id))

    async def ask(self, request: Permission | Question) -> Reply:
        if isinstance(request, Permission):
            request = structs.replace(request, view=self._titled(request.view))
        request = structs.replace(request, call_id=self._prefix + request.call_id)
        return await self._parent.session.subscribers.ask(request, self._parent.frontend)

    def as_parents(self, event: Shown) -> Shown:
        return structs.replace(event, call_id=self._prefix + event.call_id, view=self._titled(event.view))

    def _titled(self, view: log.CallView) -> log.CallView:
        return structs.replace(view, title=f"{self.label}: {view.title}")


async def delegate(call: Call, subtask: Subtask, number: int, *, isolated: bool) -> Outcome:
    turn, label = call.turn, f"Subagent {number}"
    async with turn.session.state(_Slots, turn.config.delegation.max_parallel):
        turn.publish(OutputStreamed(call.id, f"{label} started: {one_line(subtask.goal, 100)}\n"))
        try:
            outcome = await (_apart if isolated else _work)(turn, label, subtask)
        except StorageError:
            raise
        except HermesError as error:
            outcome = Outcome(f"The subagent failed: {error}", ok=False)
        turn.publish(OutputStreamed(call.id, f"{label} {'finished' if outcome.ok else 'failed'}.\n"))
    return outcome


async def _apart(turn: Turn, label: str, subtask: Subtask) -> Outcome:
    if turn.mode == "plan":  # Nothing can change, so there is nothing to keep apart.
        return await _work(turn, label, subtask)
    worktree = await anyio.to_thread.run_sync(worktrees.create, turn.home, turn.cwd, turn.env)
    try:
        outcome = await _work(turn, label, subtask, worktree.name)
        text = await worktree_merge.bring_back(turn, worktree)
    except BaseException:
        if left := await worktree_merge.put_away(turn, worktree):
            await turn.notify(left)
        raise
    return structs.replace(outcome, text=f"{outcome.text}\n\n{text}")


async def _work(turn: Turn, label: str, subtask: Subtask, worktree: str | None = None) -> Outcome:
    child = _Subagent(turn, forwarder := _Forwarder(turn, label), subtask, worktree)
    parts = [log.Text("\n\n".join(filter(None, (_BRIEF, f"Task: {subtask.goal}", subtask.context))))]
    try:
        reason = await loop.converse(Turn(child, forwarder, turn), parts, turn.config.delegation.max_steps)
    finally:
        with anyio.CancelScope(shield=True):
            await child.close()
    said = [entry.text for _, entry in child.history.branch() if isinstance(entry, log.Answered) and entry.text.strip()]
    stopped = "" if reason == "end_turn" else "\n[The subagent stopped at a limit, so its work may be unfinished.]"
    return Outcome((said[-1] if said else "The subagent gave no report.") + stopped)


class DelegateTask(Tool, frozen=True):
    """Hand work to a subagent, or several independent tasks to several at once. A subagent knows only the goal and
    context that you give it, and only its final report comes back. Use it for broad searches and separable parts.
    An orchestrator may delegate in turn. With worktree, each works on its own copy, and its changes come as an edit."""

    name = "delegate_task"
    listed = False
    scriptable = False
    delegates = True
    goal: str = ""
    context: str = ""
    tasks: Annotated[tuple[Subtask, ...], Meta(max_length=20)] = ()
    role: Literal["leaf", "orchestrator"] = "leaf"
    worktree: bool = False

    def __post_init__(self) -> None:
        if not all(subtask.goal.strip() for subtask in self._subtasks):
            raise InvalidInput("Give a goal, or tasks that each have one.")

    @property
    def _subtasks(self) -> list[Subtask]:
        if not self.tasks:
            return [Subtask(self.goal, self.context, self.role)]
        shared = "\n".join(filter(None, (self.goal and f"This is part of: {self.goal}", self.context)))
        return [Subtask(task.goal, f"{shared}\n{task.context}".strip(), task.role or self.role) for task in self.tasks]

    def view(self, cwd: Path) -> CallView:
        what = count(len(self.tasks), "task") if self.tasks[1:] else one_line(self._subtasks[0].goal, 100)
        return CallView(f"Delegate: {what}", "think")

    async def effect(self, turn: Turn) -> Effect:
        return Reads()  # Each of a subagent's calls passes the gate itself.

    async def run(self, call: Call) -> Outcome:
        subtasks, reports = self._subtasks, {}

        async def run(number: int, subtask: Subtask) -> None:
            reports[number] = await delegate(call, subtask, number, isolated=self.worktree)

        try:
            async with anyio.create_task_group() as group:
                for number, subtask in enumerate(subtasks, 1):
                    group.start_soon(run, number, subtask)
        finally:
            unfinished = Outcome("Cancelled before it finished. Edits that it had made stand.", ok=False)
            outcomes = [reports.get(number, unfinished) for number in range(1, len(subtasks) + 1)]
            texts = [clip(outcome.text, call.limit_chars // len(subtasks)) for outcome in outcomes]
            text = "\n\n".join(f"## Task {n}\n{text}" for n, text in enumerate(texts, 1)) if texts[1:] else texts[0]
            call.interrupted = Outcome(text, ok=False)
        return Outcome(text, any(outcome.ok for outcome in outcomes))


class Delegation(Feature):
    toolset = "delegation"
    tools = (DelegateTask,)
