"""One conversation: its log, its settings, who is attached, and its one turn at a time."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from hermesd.agent.audience import Audience
from hermesd.agent.context import Meter
from hermesd.agent.history import History
from hermesd.agent.services import Background, Services
from hermesd.core.config import EFFORTS, MODES, Config, Effort
from hermesd.core.entries import Answered, Configured, Entry, Noticed, Planned
from hermesd.core.errors import HermesError, InvalidInput, NoModel
from hermesd.core.events import (
    CommandsChanged,
    Event,
    StopReason,
    TextStreamed,
    TitleChanged,
    TurnChanged,
    UsageChanged,
)
from hermesd.core.frontend import Frontend, Peer
from hermesd.execution.jobs import Jobs
from hermesd.providers.targets import Lineup, lineup, target_named
from hermesd.settings import load_config
from hermesd.store import sessions
from hermesd.store.database import Statement
from hermesd.store.sessions import SessionInfo
from hermesd.tools.mcp.servers import Servers
from hermesd.tools.registry import Registry, builtin
from hermesd.workspace.seen import Seen

logger = logging.getLogger(__name__)


class Session:
    def __init__(self, services: Services, info: SessionInfo, history: History, config: Config) -> None:
        self.services = services
        self.info = info
        self.history = history
        self.config = config
        self.audience = Audience()
        self.background = Background()
        self.jobs = Jobs()
        self.mcp = Servers(services.mcp, lambda: self.audience.publish(CommandsChanged()))
        self.meter = Meter()
        self.seen = Seen(history.seen)
        self.usage: UsageChanged | None = None
        self.notices: list[str] = []  # to give at the next prompt, when the editor is sure to be listening
        self.declined_servers: set[str] = set()
        self.visited_folders: set[Path] = set()
        self.used_at = time.monotonic()
        self._lineup: tuple[Peer, Lineup] | None = None
        self._committing = asyncio.Lock()
        self._turn: asyncio.Task[StopReason] | None = None
        self._scope = anyio.CancelScope()

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def busy(self) -> bool:
        return self._turn is not None

    @property
    def effort(self) -> Effort:
        return self.history.effort or self.config.model.effort

    async def commit(self, entry: Entry, also: Sequence[Statement] = (), *, skip: Frontend | None = None) -> None:
        """Store the entry, then publish it. No cancellation comes between the two."""
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._commit(entry, also, skip))

    async def _commit(self, entry: Entry, also: Sequence[Statement], skip: Frontend | None) -> None:
        async with self._committing:
            appending = sessions.appending(self.id, len(self.history.entries), [(time.time(), entry)])
            await self.services.database.write(appending, *also)
            self.history.append(entry)
            self.audience.publish(entry, skip)

    async def attach(self, frontend: Frontend, pace: Callable[[], Awaitable[None]] | None = None) -> None:
        """With `pace`, which waits for the frontend to catch up, the conversation so far is replayed first."""
        if pace:
            self.audience.leave(frontend)
            active, done = self.history.active, 0
            while done < len(active):
                for event in _replayed(self.history.entries[active[done]]):
                    frontend.publish(event)
                done += 1
                await pace()
        # Nothing is awaited from here on, so no event is missed or sent twice.
        if frontend not in self.audience.frontends:
            for event in self.audience.in_flight(with_text=pace is not None):
                frontend.publish(event)
        if pace:
            for state in (
                self.history.todos and Planned(self.history.todos),
                self.usage,
                self.info.title and TitleChanged(self.info.title),
            ):
                if state:
                    frontend.publish(state)
        if self.busy:
            frontend.publish(TurnChanged(True))
        self.audience.join(frontend)

    def detach(self, frontend: Frontend) -> None:
        self.used_at = time.monotonic()
        self.audience.leave(frontend)
        if self._lineup and self._lineup[0] is frontend.peer:
            self._lineup = None  # It holds that connection's keys.

    async def run(self, frontend: Frontend, work: Callable[[], Awaitable[StopReason]]) -> StopReason:
        """The session owns the turn: a caller that stops waiting does not stop it."""
        while self._turn and self._scope.cancel_called:
            await self.idle()
        if self._turn:
            raise InvalidInput("This session is in the middle of a turn. Wait for it, or cancel it first.")
        self._scope = anyio.CancelScope()
        self._turn = asyncio.create_task(self._run(frontend, work))
        self._turn.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._turn)

    def cancel(self) -> None:
        if self._turn:
            self._scope.cancel()

    async def idle(self) -> None:
        if self._turn:
            await asyncio.wait([self._turn])

    async def close(self) -> None:
        self.cancel()
        await self.idle()
        await self.background.stop()
        await self.jobs.end_all()
        await self.mcp.close()

    def tools(self) -> Registry:
        return Registry((*builtin(), *self.mcp.listings()))

    async def models(self, peer: Peer) -> Lineup:
        """The models that this connection's keys can reach. Raises NoModel."""
        if self._lineup is None or self._lineup[0] is not peer:
            try:
                self._lineup = peer, await to_thread.run_sync(self._find_models, peer)
            except NoModel:
                self.config = await to_thread.run_sync(load_config, self.services.home)  # Setup may have run since.
                self._lineup = peer, await to_thread.run_sync(self._find_models, peer)
        return self._lineup[1]

    async def configure(self, peer: Peer, setting: str, value: str, skip: Frontend | None = None) -> None:
        if setting == "model":
            self.config = await to_thread.run_sync(load_config, self.services.home)
            await to_thread.run_sync(target_named, value, self.config, peer.env, self.services.home)
            entry = Configured(model=value)
        elif setting == "mode" and value in MODES:
            entry = Configured(mode=value)
        elif setting == "effort" and value in EFFORTS:
            entry = Configured(effort=value)
        elif setting in ("mode", "effort"):
            raise InvalidInput(
                f"There is no {setting} {value!r}. Choose from: {', '.join(MODES if setting == 'mode' else EFFORTS)}."
            )
        else:
            raise InvalidInput(f"There is no setting {setting!r}. The settings are mode, model and effort.")
        await self.commit(entry, skip=skip)
        self._lineup = None

    async def rename(self, title: str) -> None:
        self.info = structs.replace(self.info, title=title)
        await self.services.database.write(sessions.saving(self.info))
        self.audience.publish(TitleChanged(title))

    def _find_models(self, peer: Peer) -> Lineup:
        try:
            return lineup(self.config, peer.env, self.services.home, self.history.model)
        except InvalidInput as error:
            if self.history.model is None:
                raise
            raise InvalidInput(f"{error} This session uses {self.history.model}; /model changes that.") from None

    async def _run(self, frontend: Frontend, work: Callable[[], Awaitable[StopReason]]) -> StopReason:
        self.audience.publish(TurnChanged(True))
        try:
            with self._scope:
                reason = await work()
            return "cancelled" if self._scope.cancel_called else reason
        except Exception as error:
            failure = _explained(error)
            self._lineup = None  # The user may mend a key before trying again.
            try:
                await self.commit(Noticed(str(failure)), skip=frontend)
            except HermesError:
                logger.warning("A failed turn could not be logged: %s", failure)
            raise failure from None
        finally:
            self._turn, self.used_at = None, time.monotonic()
            self.audience.publish(TurnChanged(False))


def _explained(error: BaseException) -> HermesError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, HermesError):
        return error
    logger.error("A turn failed", exc_info=error)
    return HermesError(f"The turn stopped on an internal error ({type(error).__name__}). The daemon's log has details.")


def _replayed(entry: Entry) -> Iterator[Event]:
    if isinstance(entry, Answered):
        yield from (
            TextStreamed(text, thought) for text, thought in ((entry.thought, True), (entry.text, False)) if text
        )
    elif not isinstance(entry, Configured | Planned):
        yield entry
