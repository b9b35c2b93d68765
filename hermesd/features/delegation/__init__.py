"""Subagents: the model hands work to further sessions, and gets their reports."""

from pathlib import Path
from typing import Annotated, Literal

import anyio
from msgspec import Meta

from hermesd.agent import Call, Feature, Outcome, Tool, Turn
from hermesd.core.entries import CallView
from hermesd.core.errors import InvalidInput
from hermesd.core.text import clip, count, one_line
from hermesd.features.delegation.subagent import Subtask, delegate
from hermesd.policy.gate import Effect, Reads


class DelegateTask(Tool, frozen=True):
    """Hand work to a subagent, or several independent tasks to several at once. A subagent knows only the goal and
    context that you give it, and only its final report comes back. Use it for broad searches and separable parts.
    An orchestrator may delegate in turn. With worktree, each works on its own copy, and its changes come as an edit."""

    name = "delegate_task"
    listed = False
    scriptable = False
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
        subtasks = self._subtasks
        return CallView(
            f"Delegate: {count(len(subtasks), 'task') if subtasks[1:] else one_line(subtasks[0].goal, 100)}", "think"
        )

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
