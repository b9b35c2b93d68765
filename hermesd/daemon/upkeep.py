"""The care of knowledge that no turn prompts: indexing, watching skills, overdue reflections, and the curator."""

import logging
import time
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from anyio import to_thread

from hermesd.agent.auxiliary import Auxiliary
from hermesd.agent.directory import Directory
from hermesd.core.config import Config
from hermesd.core.entries import Entry, Text
from hermesd.core.errors import HermesError
from hermesd.daemon.unattended import login_peer
from hermesd.knowledge import curator
from hermesd.knowledge.authoring import Author
from hermesd.knowledge.watching import Watcher
from hermesd.providers.targets import resolve_models
from hermesd.store import learned

logger = logging.getLogger(__name__)

_RETRY_S = 900
_REWRITES_AFTER_S = 300


class Upkeep:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._services = directory.services
        self._watcher = Watcher(self._skills_changed)
        self._under_way: set[str] = set()
        self._next_curator_check = 0.0

    async def tick(self, config: Config) -> None:
        sessions = list(self._directory.live.values())
        await self._watcher.watch({root.folder for x in sessions for root in x.skill_roots if root.origin != "bundled"})
        for session in sessions:
            if session.edited_since and time.monotonic() - session.edited_since[0] > _REWRITES_AFTER_S:
                self._services.learner.look_for_rewrites(session)
        if not self._directory.running_turns:
            self._once("index", lambda: self._services.library.index_quiet_sessions(config))
        self._once("reflect", self._reflect_overdue)
        if config.learning.curate and time.monotonic() >= self._next_curator_check:
            self._next_curator_check = time.monotonic() + _RETRY_S
            self._once("curate", lambda: self._curate(config))

    def _once(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name not in self._under_way:
            self._under_way.add(name)
            self._services.background.start(work()).add_done_callback(lambda _: self._under_way.remove(name))

    def _skills_changed(self, folders: set[Path]) -> None:
        for session in self._directory.live.values():
            if any(root.folder in folders for root in session.skill_roots):
                self._services.background.start(session.find_skills())

    async def _reflect_overdue(self) -> None:
        """With the keys of an editor that has the project open, else those of the login shell."""
        learner, live = self._services.learner, self._directory.live
        for name in await learned.unreflected(self._services.database):
            put_off = learner.waiting.get(name)
            if learner.holds(name) or (put_off and time.monotonic() - put_off[0] < _RETRY_S):
                continue
            if name in live and live[name].busy:
                continue
            try:
                session = await self._directory.wake(name)
            except HermesError as error:
                learner.waiting[name] = time.monotonic(), str(error)
                continue
            peers = [f.peer for x in live.values() if x.project == session.project for f in x.audience.frontends]
            peer = peers[0] if peers else await login_peer()
            if live.get(name) is session:
                learner.start(session, learner.reflect_if_due(session, peer))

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
            return await Auxiliary(services.router, models.auxiliary, unlogged).ask(system, lambda _: [Text(text)])

        for project in await learned.projects(database):
            try:
                async for lesson in curator.curate(database, Author(services.home, project, "the curator"), ask):
                    await services.library.ledger.learn(lesson)
            except (HermesError, OSError) as error:
                logger.warning("The curator skipped %s: %s", project or "what all projects share", error)
