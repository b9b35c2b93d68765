"""What all sessions share of knowledge."""

from pathlib import Path

from hermesd.core.config import Config
from hermesd.knowledge import recall
from hermesd.knowledge.embeddings import Embedder
from hermesd.knowledge.indexing import Indexer
from hermesd.knowledge.ledger import Ledger
from hermesd.knowledge.recall import Hit
from hermesd.store.database import Database
from hermesd.store.index import EVERYTHING

_QUIET_S = 30
_EMBEDDING_S = 1


class Library:
    def __init__(self, home: Path, database: Database) -> None:
        self.ledger = Ledger(database)
        self.indexer = Indexer(database)
        self._embedder = Embedder(home)
        self._embedded = False

    async def search(self, config: Config, query: str, project: str | None, limit: int, skip: str = "") -> list[Hit]:
        embedder = self._embedder if config.learning.embeddings else None
        return await recall.search(self.indexer, query, project, limit, embedder, skip)

    async def index_quiet_sessions(self, config: Config) -> None:
        """So that a search seldom has anything to wait for."""
        if await self.indexer.catch_up(idle_s=_QUIET_S):
            self._embedded = False
        if config.learning.embeddings and not self._embedded:
            self._embedded = True  # A model that cannot be loaded is not tried again every few seconds.
            self._embedded = await self._embedder.catch_up(self.indexer, EVERYTHING, _EMBEDDING_S)
