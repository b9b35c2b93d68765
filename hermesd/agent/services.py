"""What every session in a daemon shares."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from hermesd.core.config import Config
from hermesd.core.entries import Entry
from hermesd.core.tasks import Tasks
from hermesd.knowledge.library import Library
from hermesd.languages.pool import Pool
from hermesd.providers.router import Router
from hermesd.store.database import Database, Statement
from hermesd.workspace.files import SharedFiles

T = TypeVar("T")


class Services:
    def __init__(self, home: Path, database: Database, child_env: dict[str, str]) -> None:
        self.home = home
        self.database = database
        self.child_env = child_env  # marks a process as this daemon's
        self.files = SharedFiles(home)
        self.languages = Pool()
        self.router = Router(home, child_env)
        self.library = Library(home, database)
        self.tasks = Tasks()
        # Given a session's id and config and a new entry, each returns statements for the same transaction.
        self.on_commit: list[Callable[[str, Config, Entry], Iterable[Statement]]] = []
        self._state: dict[object, Any] = {}

    def state(self, kind: Callable[["Services"], T]) -> T:
        """Returns the daemon's one object of this class, which is made at first use."""
        if kind not in self._state:
            self._state[kind] = kind(self)
        found: T = self._state[kind]
        return found

    async def close(self) -> None:
        await self.languages.stop_idle(0)
        await self.files.close()
        await self.library.indexer.close()
        await self.router.close()
        await self.database.close()
