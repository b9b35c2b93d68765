"""What all sessions share of knowledge."""

from pathlib import Path

from hermesd.core.config import Config
from hermesd.knowledge import recall, words
from hermesd.knowledge.embeddings import Embedder
from hermesd.knowledge.indexing import Indexer
from hermesd.knowledge.ledger import Ledger
from hermesd.knowledge.recall import Hit
from hermesd.store import sessions
from hermesd.store.database import Database
from hermesd.store.index import EVERYTHING, Index

_QUIET_S = 30
_EMBEDDING_S = 1


class Library:
    def __init__(self, home: Path, database: Database) -> None:
        self.ledger = Ledger(database)
        self.indexer = Indexer(database)
        self._embedder = Embedder(home, self.indexer)
        self._embedded = False

    async def search(self, config: Config, query: str, project: str | None, limit: int, skip: str = "") -> list[Hit]:
        """Searches a project's past sessions, or with no project all of them. `skip` is a session to leave out."""
        if not (terms := words.terms(query)):
            return []
        await self.indexer.catch_up(project)
        keys = await self.indexer.use(Index.keys_of, project) if project else EVERYTHING
        scores = await self.indexer.use(recall.scored, terms, keys, limit)
        if config.learning.embeddings:
            scores = await self._embedder.fuse(query, keys, scores)
        found = await self.indexer.use(recall.best_of, scores, limit, skip)
        infos = await sessions.find_many(self.indexer.database, {session for session, *_ in found})
        return [Hit(infos[row[0]], *row[1:]) for row in found if row[0] in infos]

    async def index_quiet_sessions(self, config: Config) -> None:
        """Indexes the sessions that have gone quiet, so that a search seldom has anything to wait for."""
        if await self.indexer.catch_up(idle_s=_QUIET_S):
            self._embedded = False
        if config.learning.embeddings and not self._embedded:
            self._embedded = True  # A model that cannot be loaded is not tried again every few seconds.
            self._embedded = await self._embedder.catch_up(EVERYTHING, _EMBEDDING_S)
