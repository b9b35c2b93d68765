"""Ranks the messages of past sessions for a query. Whatever takes the index blocks."""

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from hermesd.core.config import Config
from hermesd.knowledge import words
from hermesd.knowledge.embeddings import Embedder
from hermesd.knowledge.indexing import Indexer
from hermesd.knowledge.ledger import Ledger
from hermesd.store import sessions
from hermesd.store.database import Database
from hermesd.store.index import EVERYTHING, NUMBER_BITS, Index, Message
from hermesd.store.sessions import SessionInfo

# An answer often lies near the question's words, so a word that a message lacks counts in part from its neighbours,
# and every word counts again, in part, from anywhere in its session.
_NEXT, _BEYOND = 0.5, 0.35
_SESSION_WEIGHT = 0.5
# Scoring costs time for each match, so this many are shared among a query's words, the rarest served first.
_MAX_SCORED = 5000
_CANDIDATES = 100


_Found = tuple[str, int, Message, Message | None, Message | None]
_QUIET_S = 30
_EMBEDDING_S = 1


class Hit(Struct, frozen=True):
    session: SessionInfo
    number: int  # among the session's user and assistant messages
    message: Message
    before: Message | None
    after: Message | None


def excerpt(text: str, query: str, limit: int) -> str:
    """The stretch of a long message in which most of the query's words occur."""
    if len(text) <= limit:
        return text
    stems = [re.escape(stem) for stem in words.stems(query)]
    matches = re.finditer("|".join(stems), text, re.IGNORECASE) if stems else ()
    found = [(match.start(), match[0].lower()) for match in islice(matches, 300)]
    lead = limit // 4

    def variety(start: int) -> int:
        return len({word for at, word in found if start <= at < start + limit - lead})

    start = min(max(max((at for at, _ in found), key=variety, default=0) - lead, 0), len(text) - limit)
    return f"{'…' if start else ''}{text[start : start + limit]}{'…' if start + limit < len(text) else ''}"


def _by_term(index: Index, terms: Sequence[str], keys: tuple[int, int]) -> list[dict[int, float]]:
    """Scores each term's messages: all for a rare word; for a common one the newest, and those with another too."""
    quoted = [f'"{term[:-1]}"*' if term.endswith("*") else f'"{term}"' for term in terms]
    counts = {term: count for term in quoted if (count := index.count(term, keys, _MAX_SCORED))}
    found, room = {}, _MAX_SCORED
    for done, term in enumerate(sorted(counts, key=counts.__getitem__)):
        found[term] = index.scores(term, keys, room // (len(counts) - done))
        room -= len(found[term])
    common = [term for term, scores in found.items() if len(scores) < counts[term]]
    for group in {tuple(common[:2]), tuple(common)} if common[1:] else ():
        for key, score in index.scores(" AND ".join(group), keys, _MAX_SCORED // 10).items():
            for term in group:
                found[term].setdefault(key, score / len(group))
    return list(found.values())


def scored(index: Index, terms: Sequence[str], keys: tuple[int, int], limit: int) -> dict[int, float]:
    """Scores the messages that have any of the terms, and their neighbours."""
    by_term = _by_term(index, terms, keys)
    own: dict[int, float] = defaultdict(float)
    around: dict[int, float] = defaultdict(float)  # by session
    for scores in by_term:
        best: dict[int, float] = {}
        for key, score in scores.items():
            own[key] += score
            if score > best.get(session := key >> NUMBER_BITS, 0):
                best[session] = score
        for session, score in best.items():
            around[session] += _SESSION_WEIGHT * score
    total = {key: score + around[key >> NUMBER_BITS] for key, score in own.items()}
    seeds = sorted(total, key=total.__getitem__, reverse=True)[: _CANDIDATES + limit]
    for key in {seed + step for seed in seeds for step in range(-2, 3)}:
        score = around.get(key >> NUMBER_BITS, 0)
        for of in (scores.get for scores in by_term):
            score += of(key) or max(
                _NEXT * of(key - 1, 0), _NEXT * of(key + 1, 0), _BEYOND * of(key - 2, 0), _BEYOND * of(key + 2, 0)
            )
        total[key] = score
    return total


def best_of(index: Index, scores: dict[int, float], limit: int, skip: str) -> list[_Found]:
    skipped = progress.first_key >> NUMBER_BITS if (progress := index.progress(skip)) else None
    wanted = (key for key in scores if key >> NUMBER_BITS != skipped)
    keys = sorted(wanted, key=scores.__getitem__, reverse=True)[: _CANDIDATES + 5 * limit]
    messages = index.messages(keys)

    def worth(key: int) -> tuple[float, float]:
        # BM25 favours the shortest messages, which seldom hold an answer.
        return scores[key] * (1 + min(len(messages[key].text), 600)) ** 0.1, messages[key].at

    best = heapq.nlargest(limit, messages, key=worth)
    beside = index.messages([key + step for key in best for step in (-1, 1)])
    return [(*index.place(key), messages[key], beside.get(key - 1), beside.get(key + 1)) for key in best]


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
        scores = await self.indexer.use(scored, terms, keys, limit)
        if config.learning.embeddings:
            scores = await self._embedder.fuse(query, keys, scores)
        found = await self.indexer.use(best_of, scores, limit, skip)
        infos = await sessions.find_many(self.indexer.database, {session for session, *_ in found})
        return [Hit(infos[row[0]], *row[1:]) for row in found if row[0] in infos]

    async def index_quiet_sessions(self, config: Config) -> None:
        """Indexes the sessions that have gone quiet, so that a search seldom has anything to wait for."""
        if await self.indexer.catch_up(idle_s=_QUIET_S):
            self._embedded = False
        if config.learning.embeddings and not self._embedded:
            self._embedded = True  # A model that cannot be loaded is not tried again every few seconds.
            self._embedded = await self._embedder.catch_up(EVERYTHING, _EMBEDDING_S)
