"""The work that no turn prompts: indexing sessions, overdue reflections, and the weekly curator."""

import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from anyio import to_thread

from hermesd.agent import Application
from hermesd.agent.auxiliary import Auxiliary
from hermesd.agent.unattended import login_peer
from hermesd.core.config import Config
from hermesd.core.entries import Entry
from hermesd.core.errors import HermesError
from hermesd.core.tasks import Task
from hermesd.features.learning.learner import Learner
from hermesd.knowledge import curator
from hermesd.knowledge.authoring import Author
from hermesd.providers.targets import resolve_models
from hermesd.store import learned

logger = logging.getLogger(__name__)

_RETRY_S = 900


class Upkeep:
    def __init__(self, app: Application) -> None:
        self._app = app
        self._services = app.services
        self._latest: dict[str, Task[None]] = {}
        self._next_curator_check = 0.0

    def tick(self, config: Config) -> None:
        if not any(session.turns.busy for session in self._app.live.values()):
            self._once("index", lambda: self._services.library.index_quiet_sessions(config))
        self._once("reflect", self._reflect_overdue)
        if config.learning.curate and time.monotonic() >= self._next_curator_check:
            self._next_curator_check = time.monotonic() + _RETRY_S
            self._once("curate", lambda: self._curate(config))

    def _once(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in self._latest or self._latest[name].done:
            self._latest[name] = self._services.tasks.start(work())

    async def _reflect_overdue(self) -> None:
        """Reflects with the keys of an editor that has the project open, else those of the login shell."""
        learner, live = self._services.state(Learner), self._app.live
        for name in await learned.unreflected(self._services.database):
            put_off = learner.waiting.get(name)
            if self._app.tasks_of(name) or (put_off and time.monotonic() - put_off[0] < _RETRY_S):
                continue
            if name in live and live[name].turns.busy:
                continue
            try:
                session = await self._app.wake(name)
            except HermesError as error:
                learner.waiting[name] = time.monotonic(), str(error)
                continue
            peers = [f.peer for x in live.values() if x.project == session.project for f in x.subscribers.frontends]
            peer = peers[0] if peers else await login_peer()
            if live.get(name) is session:
                self._app.tasks_of(name).start(learner.reflect_if_due(session, peer))

    async def _curate(self, config: Config) -> None:
        services, database = self._services, self._services.database
        last, _ = await learned.mark(database, "curator")
        if abs(time.time() - last) < curator.INTERVAL_S:  # A wrong clock may have left a mark in the future.
            return
        await learned.set_mark(database, "curator")
        if not last:  # A new installation has nothing to curate.
            return

        async def unlogged(entry: Entry) -> None:
            logger.info("The curator spent: %s", entry)

        async def ask(system: str, text: str) -> str:
            models = await to_thread.run_sync(resolve_models, config, (await login_peer()).env, services.home)
            return await Auxiliary(services.router, models.auxiliary, unlogged).ask(system, lambda _: text)

        for project in await learned.projects(database):
            try:
                async for lesson in curator.curate(database, Author(services.home, project, "the curator"), ask):
                    await services.library.ledger.learn(lesson)
            except (HermesError, OSError) as error:
                logger.warning("The curator skipped %s: %s", project or "what all projects share", error)
