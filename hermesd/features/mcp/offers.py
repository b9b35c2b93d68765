"""What a server and its connection share: the offers, the requests in flight, and the ways to lose the connection."""

import asyncio
import contextlib
import contextvars
import math
from collections.abc import Iterator

import anyio
from msgspec import Struct

from hermesd.agent import Turn
from hermesd.core.frontend import OutputStreamed
from hermesd.core.text import Json
from hermesd.mcp.definitions import Failure

CURRENT: contextvars.ContextVar["Caller | None"] = contextvars.ContextVar("caller", default=None)


class RemoteTool(Struct, frozen=True):
    name: str
    description: str
    schema: Json
    read_only: bool  # as the server claims


class RemotePrompt(Struct, frozen=True):
    name: str
    description: str
    arguments: dict[str, bool]  # whether each is required


class Offers(Struct, frozen=True):
    tools: tuple[RemoteTool, ...] = ()
    prompts: tuple[RemotePrompt, ...] = ()
    resources: bool = False
    instructions: str = ""


class Lost(Failure):
    """The connection is of no more use."""


class Forgotten(Lost):
    """The server no longer knows the connection, so it did not act on the request."""


class Caller:
    """One request in flight. What the server asks in return goes to this turn, and ends with the request."""

    def __init__(self, turn: Turn, call_id: str, timeout_s: float) -> None:
        self.turn = turn
        self.call_id = call_id
        self.asking = asyncio.Lock()
        self.clock = anyio.move_on_after(timeout_s)
        self._left_s = timeout_s
        self._answers: list[anyio.CancelScope] = []

    def show(self, line: str) -> None:
        self.turn.publish(OutputStreamed(self.call_id, f"{line}\n"))

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """Stops the clock, which times the server, while the user or a model answers."""
        if not self._answers:
            self._left_s, self.clock.deadline = self.clock.deadline - anyio.current_time(), math.inf
        with anyio.CancelScope() as scope:
            self._answers.append(scope)
            try:
                yield
            finally:
                self._answers.remove(scope)
                if not self._answers:
                    self.clock.deadline = anyio.current_time() + self._left_s

    def end(self) -> None:
        for scope in self._answers:
            scope.cancel()


class Callers(list[Caller]):
    def __init__(self) -> None:
        self.sampled_at: list[float] = []  # when the server has asked for a model

    @property
    def current(self) -> Caller | None:
        """Whose request the server is asking about. Older servers on stdio do not say, so it is then the latest."""
        current = CURRENT.get()
        return (current if current in self else None) if current else next(reversed(self), None)
