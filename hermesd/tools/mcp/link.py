"""One server's connection over time: started in the background, stopped when idle, and started again on demand."""

import asyncio
import contextvars
import importlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import anyio
from anyio import to_thread

from hermesd.core.errors import HermesError
from hermesd.mcp.definitions import Failure, Launch
from hermesd.tools.mcp.offers import Caller, Forgotten, Lost, Offers
from hermesd.tools.tool import Host

if TYPE_CHECKING:
    from hermesd.tools.mcp.client import Connection

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_CURRENT: contextvars.ContextVar[Caller | None] = contextvars.ContextVar("caller", default=None)
_RELIST_PAUSE_S = 0.1


class Link:
    def __init__(self, launch: Launch, home: Path, child_env: Mapping[str, str]) -> None:
        self.launch = launch
        self.name = launch.name
        self.home = home
        self.child_env = child_env
        self.offers = Offers()  # kept while the server is down, so that a call can start it again
        self.failure: str | None = None  # why the last attempt to connect failed
        self.users: set[Callable[[], None]] = set()  # each is told when the offers change
        self.callers: list[Caller] = []
        self.sampled_at: deque[float] = deque()
        self.used_at = self.started_at = time.monotonic()
        self.connection: Connection | None = None
        self.settled = asyncio.Event()  # clear while it connects, or fetches its lists again
        self._stale = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._scope = anyio.CancelScope()

    @property
    def running(self) -> bool:
        return bool(self._task and not self._task.done() and not self._scope.cancel_called)

    @property
    def caller(self) -> Caller | None:
        """Whose request the server is asking about. Older servers on stdio do not say, so it is then the latest."""
        current = _CURRENT.get()
        return (current if current in self.callers else None) if current else next(reversed(self.callers), None)

    def start(self) -> None:
        if not self.running:
            self.used_at, self._scope, self.settled = time.monotonic(), anyio.CancelScope(), asyncio.Event()
            # One task must both open and close the client, and it belongs to no caller.
            work = self._own(self._task, self._scope, self.settled)
            self._task = asyncio.create_task(work, context=contextvars.Context())

    def stop(self) -> None:
        self.connection = None
        self._scope.cancel()

    @property
    def stopped(self) -> bool:
        return self._task is None or self._task.done()

    async def wait_stopped(self) -> None:
        if self._task:
            await asyncio.wait([self._task])

    def mark_stale(self) -> None:
        self._stale.set()
        if self.connection:
            self.settled.clear()

    async def request(self, host: Host, call_id: str, send: Callable[["Connection"], Awaitable[_Result]]) -> _Result:
        """Nothing is sent twice, unless the server has said that it did not act on it."""
        try:
            try:
                return await self._request(host, call_id, send)
            except Forgotten:
                return await self._request(host, call_id, send)
        except Failure as error:
            raise HermesError(f"The MCP server {self.name} {self.launch.redacted(str(error))}") from None

    async def _request(self, host: Host, call_id: str, send: Callable[["Connection"], Awaitable[_Result]]) -> _Result:
        connection, timeout_s = await self._connected(), self.launch.config.timeout_s
        caller = Caller(host, call_id, timeout_s)
        self.callers.append(caller)
        token = _CURRENT.set(caller)
        try:
            with caller.clock:
                return await send(connection)
            # A server that hangs may never recover, and the next call deserves a fresh one.
            raise Lost(f"did not answer within {timeout_s:g} s. It may have acted on the request.")
        except Lost as error:
            if self.connection is connection and (isinstance(error, Forgotten) or self.callers == [caller]):
                self.stop()
            raise
        finally:
            _CURRENT.reset(token)
            self.callers.remove(caller)
            self.used_at = time.monotonic()
            caller.end()

    async def _connected(self) -> "Connection":
        if not self.users:
            raise Failure("is no longer in use.")
        self.used_at = time.monotonic()
        self.start()
        if self.connection is None:
            await self.settled.wait()
        if self.connection is None:
            raise Failure(self.failure or "ended as soon as it had started.")
        return self.connection

    async def _own(self, earlier: asyncio.Task[None] | None, scope: anyio.CancelScope, settled: asyncio.Event) -> None:
        timeout_s = self.launch.config.connect_timeout_s
        failure = None
        try:
            if earlier:
                await asyncio.wait([earlier])  # It may hold a lock or a port that its successor needs.
            with scope:
                client: ModuleType = await to_thread.run_sync(
                    importlib.import_module, "hermesd.tools.mcp.client", abandon_on_cancel=True
                )
                with anyio.move_on_after(timeout_s) as connecting:
                    async with client.connect(self, scope.cancel) as connection:
                        self._stale.clear()
                        await self._fetch(connection)
                        connecting.deadline, self.connection, self.failure = float("inf"), connection, None
                        await self._follow(connection, settled)
                failure = f"did not start within {timeout_s:g} s. If it is merely slow, raise its `connect_timeout_s`."
        except Failure as error:
            failure = self.launch.redacted(str(error))
        except Exception as error:
            logger.exception("The MCP server %s failed", self.name)
            failure = f"failed unexpectedly ({type(error).__name__}). The daemon's log has details."
        finally:
            if self._scope is scope:
                self.connection, self.failure = None, failure or self.failure
            settled.set()

    async def _follow(self, connection: "Connection", settled: asyncio.Event) -> None:
        while True:
            if not self._stale.is_set():
                settled.set()
            await self._stale.wait()
            self._stale.clear()
            try:
                with anyio.move_on_after(self.launch.config.connect_timeout_s):
                    await self._fetch(connection)
            except Failure:
                logger.info("The MCP server %s did not give its new lists", self.name)
            if self._stale.is_set():
                settled.set()  # A server that never stops announcing changes must not hold anyone up.
                await anyio.sleep(_RELIST_PAUSE_S)

    async def _fetch(self, connection: "Connection") -> None:
        if (offers := await connection.offers()) != self.offers:
            self.offers = offers
            for tell in list(self.users):
                tell()
