"""Runs a session's turns, one at a time."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from hermesd.core.entries import Part
from hermesd.core.errors import InvalidInput
from hermesd.core.events import StopReason
from hermesd.core.tasks import Task, Tasks


class TurnRunner:
    def __init__(self) -> None:
        self.steering: list[Sequence[Part]] | None = None  # messages for the running turn, while it takes any
        self._tasks = Tasks()
        self._turn: Task[StopReason] | None = None
        self._cancels = 0

    @property
    def busy(self) -> bool:
        return bool(self._turn and not self._turn.done)

    @property
    def cancelling(self) -> bool:
        """Whether the turn has been cancelled, and has yet to end."""
        return bool(self._turn and self.busy and self._turn.cancelled)

    async def run(self, work: Callable[[], Coroutine[Any, Any, StopReason]]) -> StopReason:
        """Runs a turn in a task of its own, so a caller that stops waiting does not stop it."""
        cancels = self._cancels
        while self.cancelling:
            await self.idle()
        if self._cancels != cancels:  # A cancel is also meant for a prompt that was waiting for its turn.
            return "cancelled"
        if self.busy:
            raise InvalidInput("This session is in the middle of a turn. Wait for it, or cancel it first.")
        self.steering, self._turn = [], self._tasks.start(work(), awaited=True)
        return await self._turn.result() or "cancelled"

    def cancel(self) -> None:
        self._cancels += 1
        if self._turn:
            self._turn.cancel()

    async def idle(self) -> None:
        """Waits until the running turn, if there is one, has ended."""
        if self._turn:
            await self._turn.wait()
