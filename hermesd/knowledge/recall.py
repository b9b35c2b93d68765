"""Searching past sessions."""

import heapq
import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from hermesd.knowledge import words
from hermesd.knowledge.embeddings import Embedder
from hermesd.knowledge.indexing import Indexer
from hermesd.store import sessions
from hermesd.store.index import EVERYTHING, MAX_MESSAGES, Index, Message
from hermesd.store.sessions import SessionInfo

# An answer often lies beside the message that has the question's words.
_NEIGHBOURS = {-2: 0.3, -1: 0.3, 1: 0.3, 2: 0.3}
# Scoring costs time for each match, so only this many are scored for each form of the query.
_MAX_SCORED = 3000
_SPREAD_FROM = 300


class Hit(Struct, frozen=True):
    session: SessionInfo
    number: int  # among the session's user and assistant messages
    message: Message
    before: Message | None
    after: Message | None


async def search(
    indexer: Indexer, query: str, project: str | None, limit: int, embedder: Embedder | None = None, skip: str = ""
) -> list[Hit]:
    """With no project, all of them. `skip` is a session to leave out."""
    if not (terms := words.terms(query)):
        return []
    await indexer.catch_up(project)
    keys = await indexer.use(lambda index: index.keys_of(project)) if project else EVERYTHING
    scores = await indexer.use(lambda index: _with_neighbours(_scores(index, terms, keys)))
    if embedder:
        scores = await embedder.fuse(indexer, query, keys, scores)
    found = await indexer.use(lambda index: _best(index, scores, limit, skip))
    infos = await sessions.find_many(indexer.database, {session for session, *_ in found})
    return [Hit(infos[session], *rest) for session, *rest in found if session in infos]  # type: ignore[arg-type]


def excerpt(text: str, query: str, limit: int) -> str:
    """The stretch of a long message in which most of the query's words occur."""
    if len(text) <= limit:
        return text
    stems = [re.escape(stem) for stem in words.stems(query)]
    found = (
        [(m.start(), m[0].lower()) for m in re.finditer("|".join(stems), text, re.IGNORECASE)][:300] if stems else []
    )
    lead = limit // 4

    def variety(start: int) -> int:
        return len({word for at, word in found if start <= at < start + limit - lead})

    start = min(max(max((at for at, _ in found), key=variety, default=0) - lead, 0), len(text) - limit)
    return f"{'…' if start else ''}{text[start : start + limit]}{'…' if start + limit < len(text) else ''}"


def _scores(index: Index, terms: Sequence[str], keys: tuple[int, int]) -> dict[int, float]:
    quoted = [f'"{term[:-1]}"*' if term.endswith("*") else f'"{term}"' for term in terms]
    counts = {term: index.count(term, keys, _MAX_SCORED) for term in quoted}
    rare: list[str] = []
    common: list[str] = []
    room = _MAX_SCORED
    for term in sorted(filter(counts.__getitem__, counts), key=counts.__getitem__):
        room -= counts[term]
        (rare if room > 0 else common).append(term)
    if not common:
        return index.scores(" OR ".join(rare), keys, _MAX_SCORED) if rare else {}
    # Every message with a rare word is scored, however old. Common words alone reach the newest messages, and any
    # that has several of them.
    either = " OR ".join(common)
    forms = [either, f"({' OR '.join(common[:1])}) AND ({' OR '.join(common[1:])})" if common[1:] else ""]
    forms += [" AND ".join(common) if common[2:] else ""]
    forms += [" OR ".join(rare), f"({' OR '.join(rare)}) AND ({either})"] if rare else []
    scores: dict[int, float] = {}
    for form in filter(None, forms):
        scores |= index.scores(form, keys, _MAX_SCORED)
    return scores


def _with_neighbours(scores: dict[int, float]) -> dict[int, float]:
    spread: dict[int, float] = defaultdict(float)
    for key in heapq.nlargest(_SPREAD_FROM, scores, key=scores.__getitem__):
        for near in (key, *(key + step for step in _NEIGHBOURS)):
            if near not in spread:
                around = sum(weight * scores.get(near - step, 0) for step, weight in _NEIGHBOURS.items())
                spread[near] = scores.get(near, 0) + around
    return scores | spread


def _best(
    index: Index, scores: dict[int, float], limit: int, skip: str
) -> list[tuple[str, int, Message, Message | None, Message | None]]:
    skipped = progress.first_key if (progress := index.progress(skip)) else -MAX_MESSAGES
    found = []
    for key in sorted(scores, key=lambda key: (scores[key], key), reverse=True):
        if not skipped <= key < skipped + MAX_MESSAGES and (message := index.message(key)):
            found.append((*index.place(key), message, index.message(key - 1), index.message(key + 1)))
            if len(found) == limit:
                break
    return found
