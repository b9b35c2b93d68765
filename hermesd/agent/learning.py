"""Learning in the background: after turns, after a restart, and once a week."""

import asyncio
import datetime
import logging
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from hermesd.agent import signals
from hermesd.agent.auxiliary import Auxiliary
from hermesd.core.entries import Decided, Edited, Noticed, Prompted, Reflected, Text
from hermesd.core.errors import HermesError, StorageError
from hermesd.core.events import StopReason
from hermesd.core.frontend import Peer
from hermesd.knowledge import curator, reflection, skills
from hermesd.knowledge.authoring import Author
from hermesd.store import learned
from hermesd.store.learned import Lesson

if TYPE_CHECKING:
    from hermesd.agent.session import Session

logger = logging.getLogger(__name__)

REWRITE_WITHIN_S = 1800
_LULL_S = 0.5
_MAX_ENTRIES = 600
_MAX_BRIEFING_CHARS = 40_000


class Learner:
    def __init__(self) -> None:
        self.waiting: dict[str, tuple[float, str]] = {}  # by session, when its reflection was put off, and why
        self._tasks: dict[asyncio.Task[Any], str] = {}  # to the session's id
        self._reflecting = asyncio.Lock()

    def holds(self, session: str) -> bool:
        return session in self._tasks.values()

    def start(self, session: "Session", work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """It outlasts the editor, since `hermesd run` leaves as soon as its turn ends."""
        task = session.services.background.start(work)
        self._tasks[task] = session.id
        task.add_done_callback(self._tasks.pop)
        return task

    async def stop(self, session: str) -> None:
        tasks = [task for task, owner in self._tasks.items() if owner == session]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self.waiting.pop(session, None)

    def look_for_rewrites(self, session: "Session") -> None:
        """Once for each turn's edits."""
        edited, session.edited_since = session.edited_since, None
        if edited and time.monotonic() - edited[0] < REWRITE_WITHIN_S:
            self.start(session, signals.note_rewrites(session, edited[1]))

    def after_turn(self, session: "Session", peer: Peer, start: int, reason: StopReason | None) -> None:
        """`start` is the position at which the turn began. No reason means that it failed."""
        entries = session.history.entries
        kinds = {entry.action for entry in entries[start:] if isinstance(entry, Edited)}
        if session.skills_used or "undo" in kinds:
            used, session.skills_used = session.skills_used, set()
            refused = any(isinstance(entry, Decided) and entry.refused for entry in entries[start:])
            ok = False if refused or reason == "max_turn_requests" else reason == "end_turn" or None
            self.start(session, self._score(session, used, ok, undone="undo" in kinds))
        if session.config.learning.reflect and session.only_grants is None:
            if kinds:
                session.edited_since = (time.monotonic(), start) if kinds == {"edit"} else None
            if self.is_due(session):
                self.start(session, self.reflect_if_due(session, peer))

    def is_due(self, session: "Session") -> bool:
        entries = session.history.entries
        return signals.calls_for_reflection(entries[max(session.history.reflected_to, len(entries) - _MAX_ENTRIES) :])

    async def reflect_if_due(self, session: "Session", peer: Peer) -> None:
        database, limit = session.services.database, session.config.learning.daily_reflections
        await database.write(learned.wanting_reflection(session.id))
        # A local model serves one request at a time, and a prompt that is right behind the last comes first.
        await asyncio.sleep(_LULL_S)
        await session.idle()
        async with self._reflecting:
            if not (session.config.learning.reflect and self.is_due(session)):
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

    async def reflect_now(self, session: "Session", peer: Peer) -> list[Lesson]:
        async with self._reflecting:
            return await self._reflect(session, peer, quietly=True)

    async def _reflect(self, session: "Session", peer: Peer, *, quietly: bool = False) -> list[Lesson]:
        services, entries = session.services, session.history.entries
        end = len(entries)
        # From the prompt that led up to it, since an undo or a rewrite comes after its turn.
        start = next(
            (n for n in range(min(session.history.reflected_to, end - 1), -1, -1) if isinstance(entries[n], Prompted)),
            0,
        )
        start = max(start, end - _MAX_ENTRIES)
        evidence = await to_thread.run_sync(reflection.gather, list(enumerate(entries[start:end], start)))
        lessons = []
        if any(position >= session.history.reflected_to for position in evidence):
            known = await _known(
                session, start, " ".join(x.text[:500] for x in evidence.values() if x.speaker != "tool")
            )
            auxiliary = Auxiliary(services.router, (await session.models(peer)).auxiliary, session.commit)
            reply = await auxiliary.ask(
                reflection.PROMPT,
                lambda room: [
                    Text(reflection.briefing(evidence, known, min(max(room - 3000, 2000), _MAX_BRIEFING_CHARS)))
                ],
            )
            author = Author(services.home, session.project, "reflection", session.id)
            for item in reflection.proposals(reply):
                try:
                    lesson, suggest = await to_thread.run_sync(reflection.weigh, item, evidence, known, author)
                    lessons.append(await learn(session, lesson, suggest=suggest, quietly=quietly))
                except StorageError:
                    raise
                except HermesError as error:
                    logger.info("A proposed %s was dropped: %s", item.kind, str(error).partition("\n")[0][:200])
        await session.commit(Reflected(end), [learned.having_reflected(session.id)])
        self.waiting.pop(session.id, None)
        return lessons

    async def _score(self, session: "Session", used: set[Path], ok: bool | None, *, undone: bool) -> None:
        database, turn = session.services.database, session.turn_key
        await database.write(*(learned.using(str(path), turn, ok) for path in used), *[learned.failing(turn)] * undone)
        paths = await learned.used_in(database, turn)
        author = Author(session.services.home, session.project, "its record of use", session.id)
        for skill in (await session.find_skills()).skills.values():
            if skill.status and str(skill.path) in paths and (lesson := await curator.verdict(database, skill, author)):
                await learn(session, lesson)


async def learn(session: "Session", lesson: Lesson, *, suggest: bool = False, quietly: bool = False) -> Lesson:
    """Record it, apply it unless it is a suggestion, and give the editor its one line."""
    lesson = await session.services.library.ledger.learn(lesson, suggest=suggest)
    if lesson.kind == "skill":
        await session.find_skills()
    if not quietly:
        await session.commit(Noticed(line(lesson), quiet=True))
    return lesson


def line(lesson: Lesson) -> str:
    summary = lesson.summary.rstrip(".")
    if lesson.state == "suggested":
        return f"Suggested, not applied. {summary}. (`/learned accept {lesson.id}`)"
    return f"{summary}. (`/learned revert {lesson.id}`)"


async def _known(session: "Session", start: int, about: str) -> reflection.Known:
    home, database = session.services.home, session.services.database
    found = (await session.find_skills()).skills
    turns = [
        f"{session.id}:{n}"
        for n, entry in enumerate(session.history.entries[start:], start)
        if isinstance(entry, Prompted)
    ]
    paths = {path for turn in turns for path in await learned.used_in(database, turn)}
    used = {x.name: await to_thread.run_sync(skills.read_text, x.path) for x in found.values() if str(x.path) in paths}
    refused = [
        lesson for lesson in await learned.of_project(database, session.project, 500) if lesson.state != "applied"
    ]
    return reflection.Known(
        await to_thread.run_sync(reflection.what_is_known, home, session.project, about), found, used, refused
    )
