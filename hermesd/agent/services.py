"""What every session in a daemon shares."""

import asyncio
import logging
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from hermesd.agent.compaction import Compactor, trim_then_summarise
from hermesd.agent.learning import Learner
from hermesd.core.errors import HermesError
from hermesd.knowledge.library import Library
from hermesd.languages.pool import Pool
from hermesd.providers.router import Router
from hermesd.store.database import Database
from hermesd.tools.mcp.servers import Hub
from hermesd.workspace.files import SharedFiles

logger = logging.getLogger(__name__)


class Background:
    """Owns tasks that nobody waits for."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.warning(
                "A background job failed: %s", error, exc_info=None if isinstance(error, HermesError) else error
            )


class Services:
    def __init__(self, home: Path, database: Database, child_env: dict[str, str]) -> None:
        """`child_env` is what marks a process as this daemon's."""
        self.home = home
        self.database = database
        self.child_env = child_env
        self.files = SharedFiles(home)
        self.languages = Pool()
        self.router = Router(home, child_env)
        self.mcp = Hub(home, database, child_env)
        self.library = Library(home, database)
        self.learner = Learner()
        self.compactor: Compactor = trim_then_summarise
        self.background = Background()

    async def close(self) -> None:
        await self.background.stop()
        await self.languages.stop_idle(0)
        await self.mcp.close()
        await self.library.indexer.close()
        await self.router.close()
