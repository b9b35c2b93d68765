"""Prompts that run later or repeatedly, each time in a new session.

A run is marked as begun before it begins, so none is ever run twice.
"""

import contextlib
import time
from datetime import datetime

from hermesd.agent import Application, Feature, Session
from hermesd.agent.unattended import Nobody, login_peer
from hermesd.core import timetable
from hermesd.core.config import Config
from hermesd.core.entries import Noted, Spec, Text
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.core.tasks import Task, Tasks
from hermesd.features.schedules.management import OPERATIONS, CronJob
from hermesd.store import schedules

_RETRY_S = 60
_RUNNING, _ASKING = "running", "waiting for approval; open its session"
_ENDINGS = {"end_turn": "finished", "cancelled": "cancelled"}
_ALONE = "This is a scheduled run, and nobody is watching. An edit or a command that needs approval waits for the user."


class Schedules(Feature):
    toolset = "schedules"
    tools = (CronJob,)
    operations = OPERATIONS

    def __init__(self, app: Application) -> None:
        super().__init__(app)
        self._runs = Tasks()
        self._database = app.services.database
        self._running: dict[int, Task[None]] = {}  # by schedule
        self._put_off: dict[int, float] = {}  # until when, by the monotonic clock

    async def opened(self, session: Session) -> None:
        if session.history.spec.serves == "schedule" and session.info.title:  # The daemon stopped during its run.
            await _hand_over(session)

    async def close(self) -> None:
        await self._runs.stop()

    async def tick(self, config: Config) -> None:
        # Before the read, so that a run which ends during it does not look as if it had crashed.
        self._running = {number: run for number, run in self._running.items() if not run.done}
        found = await schedules.every(self._database)
        for schedule in found:
            if run := self._running.get(schedule.id):
                live = self.app.live.get(schedule.last_session or "")
                state = _ASKING if live and live.subscribers.waiting else _RUNNING
                if not run.done and live and live.turns.busy and schedule.last_result != state:
                    await schedules.change(self._database, schedule.id, last_result=state)
            elif schedule.wanted_at is not None and schedule.wanted_at <= time.time():
                if self._put_off.get(schedule.id, 0) <= time.monotonic():
                    self._running[schedule.id] = self._runs.start(self._run(schedule))
            elif schedule.last_result in (_RUNNING, _ASKING):
                await schedules.change(self._database, schedule.id, last_result="interrupted when the daemon stopped")
            elif schedule.due_at is not None:
                with contextlib.suppress(InvalidInput):  # Its time zone is gone, which its run will report.
                    due_at = timetable.corrected(schedule.when, schedule.timezone, schedule.due_at, time.time())
                    if due_at != schedule.due_at:
                        await schedules.change(self._database, schedule.id, due_at=due_at)
        self.has_work = any(schedule.wanted_at is not None for schedule in found)

    async def _run(self, schedule: schedules.Schedule) -> None:
        database, nobody = self._database, Nobody(await login_peer())
        due_at, now = schedule.due_at, time.time()
        try:
            if due_at is not None and due_at <= now and not schedule.paused:
                due_at = timetable.next_due(schedule.when, schedule.timezone, due_at, now)
            grants = tuple((grant.kind, grant.subject) for grant in schedule.grants)
            session = await self.app.create(nobody.peer, Spec(schedule.cwd, serves="schedule", grants=grants))
        except HermesError as error:
            self._put_off[schedule.id] = time.monotonic() + _RETRY_S
            await schedules.change(database, schedule.id, last_result=f"cannot start yet. {error}")
            return
        began = {"due_at": due_at, "run_now": False, "last_session": session.id, "last_result": _RUNNING}
        await schedules.change(database, schedule.id, **began)
        try:
            await session.rename(f"{schedule.name} ({datetime.now():%Y-%m-%d %H:%M})")
            await session.commit(Noted(_ALONE))
            reason = await self.app.submit(session, nobody, [Text(schedule.prompt)])
            result = _ENDINGS.get(reason, "stopped at a limit")
        except HermesError as error:
            result = f"failed. {error}"
        finally:
            await _hand_over(session)
        await schedules.change(database, schedule.id, last_result=result)


async def _hand_over(session: Session) -> None:
    """Makes a run's session an ordinary one, in which its owner can go on."""
    if not session.deleted:
        await session.commit(Spec(session.info.cwd))
