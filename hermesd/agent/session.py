"""One conversation: its log, its settings, who is attached, and its one turn at a time."""

import asyncio
import contextlib
import logging
import operator
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio import to_thread
from msgspec import structs

from hermesd import plugins
from hermesd.agent.audience import Audience
from hermesd.agent.context import Meter
from hermesd.agent.history import History
from hermesd.agent.services import Background, Services
from hermesd.core.config import EFFORTS, MODES, Config, Effort, Mode
from hermesd.core.entries import Answered, Configured, Entry, Noticed, Part, Planned, Prompted, Text
from hermesd.core.errors import HermesError, InvalidInput, NoModel, NotFound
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
from hermesd.environments.jobs import Jobs
from hermesd.knowledge import skills
from hermesd.knowledge.memory import Memory
from hermesd.knowledge.skills import Found, Root, Skill
from hermesd.providers.targets import Models, resolve_models, target_named
from hermesd.settings import load_config
from hermesd.store import images, sessions
from hermesd.store.database import Statement
from hermesd.store.grants import Grant
from hermesd.store.sessions import SessionInfo
from hermesd.tools import plugged, toolsets
from hermesd.tools.mcp.servers import Servers
from hermesd.tools.registry import Registry, builtin
from hermesd.tools.tool import Listing
from hermesd.workspace import git
from hermesd.workspace.seen import Seen

if TYPE_CHECKING:
    from hermesd.agent.turn import Turn

logger = logging.getLogger(__name__)

DELETED = "This session has been deleted. Start a new one."


class Session:
    def __init__(self, services: Services, info: SessionInfo, history: History, config: Config) -> None:
        self.services = services
        self.info = info
        self.history = history
        self.config = config
        self.audience = Audience()
        self.background = Background()
        self.jobs = Jobs()
        self.mcp = Servers(services.mcp, partial(self.audience.publish, CommandsChanged()))
        self.meter = Meter()
        self.seen = Seen(history.seen)
        self.usage: UsageChanged | None = None
        self.notices: list[str] = []  # to give at the next prompt, when the editor is sure to be listening
        self.declined_servers: set[str] = set()
        self.visited_folders: set[Path] = set()
        self.used_at = time.monotonic()
        self.deleted = False  # Once set, the running turn may finish, and nothing else is stored.
        self.asking = asyncio.Lock()  # The user gets one request at a time.
        self.steering: list[Sequence[Part]] | None = None  # messages for the running turn, while it takes any

        self.project = info.cwd
        self.memory: tuple[object, Memory] | None = None  # with the files' stamp
        self.skill_roots: Sequence[Root] = ()
        self.skills = Found()
        self.skills_used: set[Path] = set()
        self.edited_since: tuple[float, int] | None = None  # when the last turn with edits ended, and where it began

        # A subagent and a scheduled run have fewer rights.
        self.withheld: frozenset[str] = frozenset()
        self.only_grants: frozenset[Grant] | None = None
        self.depth = 0
        self.top: Turn | None = None  # for a subagent, the user's turn that it serves
        self.subagents = asyncio.Semaphore(config.delegation.max_parallel)

        self._tools: tuple[tuple[object, ...], Registry] | None = None
        self._models: tuple[Peer, Models] | None = None
        self._committing = asyncio.Lock()
        self._turn: asyncio.Task[StopReason] | None = None
        self._scope = anyio.CancelScope()
        self._cancels = 0

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def busy(self) -> bool:
        return self._turn is not None

    @property
    def folder(self) -> Path:
        return Path(self.info.cwd)

    @property
    def mode(self) -> Mode:
        return self.history.mode

    @property
    def turn_key(self) -> str:
        return f"{self.id}:{self.history.prompted_at}"

    @property
    def effort(self) -> Effort:
        return self.history.effort or self.config.model.effort

    async def commit(self, entry: Entry, also: Sequence[Statement] = (), *, skip: Frontend | None = None) -> None:
        """Store the entry, then publish it. No cancellation comes between the two."""
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self._commit(entry, also, skip))

    async def _commit(self, entry: Entry, also: Sequence[Statement], skip: Frontend | None) -> None:
        async with self._committing:
            self._check_exists()
            database, position = self.services.database, len(self.history.entries)
            stored = await images.save(database, self.id, position, entry)
            await database.write(sessions.appending(self.id, position, [(time.time(), stored)]), *also)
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
        if self._models and self._models[0] is frontend.peer:
            self._models = None  # It holds that connection's keys.

    async def run(self, frontend: Frontend, work: Callable[[], Awaitable[StopReason]]) -> StopReason:
        """The session owns the turn: a caller that stops waiting does not stop it."""
        cancels = self._cancels
        while self._turn and self._scope.cancel_called:
            await self.idle()
        if self._cancels != cancels:  # A cancel is also meant for a prompt that was waiting for its turn.
            return "cancelled"
        self._check_exists()
        if self._turn:
            raise InvalidInput("This session is in the middle of a turn. Wait for it, or cancel it first.")
        self._scope, self.steering = anyio.CancelScope(), []
        self._turn = asyncio.create_task(self._run(frontend, work))
        self._turn.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._turn)

    def cancel(self) -> None:
        self._cancels += 1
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
        sources = self.mcp.listings(), self.history.tools, self.config, self.withheld, self.project
        if self._tools is None or any(map(operator.is_not, sources, self._tools[0])):
            settings = toolsets.switches(self.config.tools, (self.project, self.info.cwd), self.history.tools)
            settings += [(name, False) for name in self.withheld]
            self._tools = sources, Registry(toolsets.select(self.all_tools(), self.config.tools, settings))
        return self._tools[1]

    def all_tools(self) -> tuple[Listing, ...]:
        return (*builtin(), *plugged.listings(), *self.mcp.listings())

    def settle(self) -> None:
        """Look at the session's folder, and check the config against the tools. Blocking."""
        self.project = str(git.project_of(self.folder))
        self.skill_roots = skills.roots(self.services.home, Path.home(), self.folder)
        self.skills = skills.discover(self.skill_roots)
        plugins.load("memory")
        if (compactor := self.config.model.compactor) and compactor not in plugins.load("compactors"):
            self.notices.append(f"There is no compactor plugin {compactor!r}, so the built-in one is used.")
        tools = self.config.tools
        named = [name for x in (tools, *tools.projects.values()) for name in (*x.disabled, *x.enabled)]
        try:
            toolsets.check(
                [*named, *(name for names in tools.sets.values() for name in names)], self.all_tools(), tools
            )
        except InvalidInput as error:
            self.notices.append(f"In config.toml: {error}")

    async def find_skills(self) -> Found:
        earlier, self.skills = self.skills, await to_thread.run_sync(skills.discover, self.skill_roots)
        if self.skills != earlier:
            self.notices += [fault for fault in self.skills.faults if fault not in earlier.faults][:5]
            self.audience.publish(CommandsChanged())
        return self.skills

    def skills_on_offer(self) -> list[Skill]:
        names, disabled = self.tools().names, self.config.skills.disabled
        return [skill for skill in self.skills.skills.values() if not skill.hindrance(disabled, names)]

    def steer(self, parts: Sequence[Part]) -> bool:
        """False if there is no turn for the message to join."""
        if not any(not isinstance(part, Text) or part.text.strip() for part in parts):
            raise InvalidInput("The message is empty.")
        if self.steering is None or self._scope.cancel_called:
            return False
        self.steering.append(parts)
        return True

    async def models(self, peer: Peer) -> Models:
        """The models that this connection's keys can reach. Raises NoModel."""
        if self._models is None or self._models[0] is not peer:
            try:
                self._models = peer, await to_thread.run_sync(self._find_models, peer)
            except NoModel:
                self.config = await to_thread.run_sync(load_config, self.services.home)  # Setup may have run since.
                self._models = peer, await to_thread.run_sync(self._find_models, peer)
        return self._models[1]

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
        self._models = None

    async def rename(self, title: str) -> None:
        self._check_exists()  # Saving would bring it back.
        self.info = structs.replace(self.info, title=title)
        await self.services.database.write(sessions.saving(self.info))
        self.audience.publish(TitleChanged(title))

    def _check_exists(self) -> None:
        if self.deleted and not self._turn:
            raise NotFound(DELETED)

    def _find_models(self, peer: Peer) -> Models:
        try:
            return resolve_models(self.config, peer.env, self.services.home, self.history.model)
        except InvalidInput as error:
            if self.history.model is None:
                raise
            raise InvalidInput(f"{error} This session uses {self.history.model}; /model changes that.") from None

    async def _run(self, frontend: Frontend, work: Callable[[], Awaitable[StopReason]]) -> StopReason:
        self.audience.publish(TurnChanged(True))
        self.services.learner.look_for_rewrites(self)
        start, reason = len(self.history.entries), None
        try:
            with self._scope:
                reason = await work()
            reason = "cancelled" if self._scope.cancel_called else reason
            return reason or "cancelled"
        except Exception as error:
            failure = _explained(error)
            self._models = None  # The user may mend a key before trying again.
            try:
                await self.commit(Noticed(str(failure)), skip=frontend)
            except HermesError:
                logger.warning("A failed turn could not be logged: %s", failure)
            raise failure from None
        finally:
            unheard, self.steering = self.steering or [], None
            with contextlib.suppress(HermesError):
                for parts in unheard:
                    await self.commit(Prompted(tuple(parts), joined=True))
            self._turn, self.used_at = None, time.monotonic()
            self.services.learner.after_turn(self, frontend.peer, start, reason)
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
