"""Reflects on sessions: when one calls for it and within the daily limit, or at once when the user asks."""

import asyncio
import datetime
import logging
import time
from functools import partial
from pathlib import Path

from anyio import to_thread

from hermesd.agent import Session
from hermesd.agent.auxiliary import Auxiliary
from hermesd.core.entries import Prompted, Reflected
from hermesd.core.errors import HermesError, StorageError
from hermesd.core.frontend import Peer
from hermesd.features.learning import reflection, signals
from hermesd.knowledge import ledger, skills
from hermesd.knowledge.authoring import Author
from hermesd.store import learned

logger = logging.getLogger(__name__)

_LULL_S = 0.5
_MAX_ENTRIES = 600


class Learner:
    """Runs the daemon's reflections, one at a time."""

    def __init__(self) -> None:
        self.waiting: dict[str, tuple[float, str]] = {}  # by session, when its reflection was put off, and why
        self._reflecting = asyncio.Lock()

    async def reflect_if_due(self, session: Session, peer: Peer) -> None:
        database, limit = session.services.database, session.config.learning.daily_reflections
        await database.write(learned.wanting_reflection(session.id))
        # A local model serves one request at a time, and a prompt that is right behind the last comes first.
        await asyncio.sleep(_LULL_S)
        await session.turns.idle()
        async with self._reflecting:
            if not (session.config.learning.reflect and is_due(session)):
                await database.write(learned.having_reflected(session.id))
                return
            at, count = await learned.mark(database, "reflections")
            count = count if datetime.date.fromtimestamp(at) == datetime.date.today() else 0
            try:
                if count >= limit:
                    raise HermesError(f"Today's {limit} reflections are used up (learning.daily_reflections).")
                await session.models(peer)
                await learned.set_mark(database, "reflections", count + 1)
                await self._reflect(session, peer)
            except HermesError as error:
                self.waiting[session.id] = time.monotonic(), str(error)
                logger.info("A reflection waits: %s", error)

    async def reflect_now(self, session: Session, peer: Peer) -> list[learned.Lesson]:
        async with self._reflecting:
            return await self._reflect(session, peer, quietly=True)

    async def _reflect(self, session: Session, peer: Peer, *, quietly: bool = False) -> list[learned.Lesson]:
        services, entries = session.services, session.history.entries
        end, done = len(entries), _reflected_to(session)
        # From the prompt that led up to it, since an undo or a rewrite comes after its turn.
        start = next((n for n in range(min(done, end - 1), -1, -1) if isinstance(entries[n], Prompted)), 0)
        start = max(start, end - _MAX_ENTRIES)
        evidence = await to_thread.run_sync(reflection.gather, list(enumerate(entries[start:end], start)))
        lessons = []
        if any(position >= done for position in evidence):
            about = " ".join(x.text[:500] for x in evidence.values() if x.speaker != "tool")
            known = await _known(session, start, about)
            auxiliary = Auxiliary(services.router, (await session.models(peer)).auxiliary, session.commit)
            reply = await auxiliary.ask(reflection.PROMPT, partial(reflection.briefing, evidence, known))
            author = Author(services.home, session.project, "reflection", session.id)
            for item in reflection.proposals(reply):
                try:
                    lesson, suggest = await to_thread.run_sync(reflection.weigh, item, evidence, known, author)
                    lessons.append(await services.library.ledger.learn(lesson, suggest=suggest))
                    if not quietly:
                        await session.commit(ledger.notice(lessons[-1]))
                except StorageError:
                    raise
                except HermesError as error:
                    logger.info("A proposed %s was dropped: %s", item.kind, str(error).partition("\n")[0][:200])
        await session.commit(Reflected(end), [learned.having_reflected(session.id)])
        self.waiting.pop(session.id, None)
        return lessons


def is_due(session: Session) -> bool:
    entries = session.history.entries
    return signals.calls_for_reflection(entries[max(_reflected_to(session), len(entries) - _MAX_ENTRIES) :])


def _reflected_to(session: Session) -> int:
    return next((entry.to for entry in reversed(session.history.entries) if isinstance(entry, Reflected)), 0)


async def _known(session: Session, start: int, about: str) -> reflection.Known:
    home, database = session.services.home, session.services.database
    found = await to_thread.run_sync(lambda: skills.discover(skills.roots(home, Path.home(), session.folder)).skills)
    turns = [
        learned.turn_key(session.id, n)
        for n, entry in enumerate(session.history.entries[start:], start)
        if isinstance(entry, Prompted)
    ]
    paths = {path for turn in turns for path in await learned.used_in(database, turn)}
    used = {x.name: await to_thread.run_sync(skills.read_text, x.path) for x in found.values() if str(x.path) in paths}
    refused = [x for x in await learned.of_project(database, session.project, 500) if x.state != "applied"]
    remembered = await to_thread.run_sync(reflection.what_is_known, home, session.project, about)
    return reflection.Known(remembered, found, used, refused)
