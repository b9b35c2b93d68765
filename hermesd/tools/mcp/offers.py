"""What a server offers, in our own terms, and who is asking it."""

import asyncio
import contextlib
import math
from collections.abc import Iterator

import anyio
from msgspec import Struct

from hermesd.core.events import OutputStreamed
from hermesd.mcp.definitions import Failure
from hermesd.providers.exchange import Json
from hermesd.tools.tool import Host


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

    def __init__(self, host: Host, call_id: str, timeout_s: float) -> None:
        self.host = host
        self.call_id = call_id
        self.asking = asyncio.Lock()
        self.clock = anyio.move_on_after(timeout_s)
        self._left_s = timeout_s
        self._answers: list[anyio.CancelScope] = []

    def show(self, line: str) -> None:
        self.host.publish(OutputStreamed(self.call_id, f"{line}\n"))

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """The clock times the server, so it stands still while the user or a model answers."""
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
