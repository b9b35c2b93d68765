"""Starts each schedule when it is due. A run is marked as begun before it begins, so none is ever run twice."""

import contextlib
import time
from datetime import datetime
from functools import partial

from hermesd.agent import commands
from hermesd.agent.directory import Directory
from hermesd.agent.services import Background
from hermesd.core import timetable
from hermesd.core.entries import Noted, Text
from hermesd.core.errors import HermesError, InvalidInput
from hermesd.daemon.unattended import Nobody, login_peer
from hermesd.store import schedules
from hermesd.store.schedules import Schedule

_RETRY_S = 60
_RUNNING, _ASKING = "running", "waiting for approval; open its session"
_ENDINGS = {"end_turn": "finished", "cancelled": "cancelled"}
_ALONE = "This is a scheduled run, and nobody is watching. An edit or a command that needs approval waits for the user."


class Scheduler:
    def __init__(self, directory: Directory) -> None:
        self.has_work = False  # whether any schedule is still to run
        self._directory = directory
        self._database = directory.services.database
        self._runs = Background()
        self._running: set[int] = set()
        self._put_off: dict[int, float] = {}  # until when, by the monotonic clock

    async def tick(self) -> None:
        running = set(self._running)  # A run that ends during the read must not look as if it had crashed.
        found = await schedules.every(self._database)
        self.has_work = any(schedule.wanted_at is not None for schedule in found)
        for schedule in found:
            if schedule.id in running:
                live = self._directory.live.get(schedule.last_session or "")
                state = _ASKING if live and live.audience.waiting else _RUNNING
                if schedule.id in self._running and live and live.busy and schedule.last_result != state:
                    await schedules.change(self._database, schedule.id, last_result=state)
            elif schedule.wanted_at is not None and schedule.wanted_at <= time.time():
                if self._put_off.get(schedule.id, 0) <= time.monotonic():
                    self._running.add(schedule.id)
                    self._runs.start(self._run(schedule)).add_done_callback(partial(self._ended, schedule.id))
            elif schedule.last_result in (_RUNNING, _ASKING):
                await schedules.change(self._database, schedule.id, last_result="interrupted when the daemon stopped")
            elif schedule.due_at is not None:
                with contextlib.suppress(InvalidInput):  # Its time zone is gone, which its run will report.
                    due_at = timetable.corrected(schedule.when, schedule.timezone, schedule.due_at, time.time())
                    if due_at != schedule.due_at:
                        await schedules.change(self._database, schedule.id, due_at=due_at)

    async def stop(self) -> None:
        await self._runs.stop()

    def _ended(self, number: int, _: object) -> None:
        self._running.remove(number)

    async def _run(self, schedule: Schedule) -> None:
        database, nobody = self._database, Nobody(await login_peer())
        due_at, now = schedule.due_at, time.time()
        try:
            if due_at is not None and due_at <= now and not schedule.paused:
                due_at = timetable.next_due(schedule.when, schedule.timezone, due_at, now)
            session = await self._directory.create(nobody.peer, schedule.cwd)
        except HermesError as error:
            self._put_off[schedule.id] = time.monotonic() + _RETRY_S
            await schedules.change(database, schedule.id, last_result=f"cannot start yet. {error}")
            return
        began = {"due_at": due_at, "run_now": False, "last_session": session.id, "last_result": _RUNNING}
        await schedules.change(database, schedule.id, **began)
        session.only_grants, session.withheld = (
            frozenset(schedule.grants),
            frozenset({"clarify", "cronjob", "memory", "skill_manage"}),
        )
        try:
            session.mcp.attach(session.config, nobody.peer, session.folder, {})
            await session.rename(f"{schedule.name} ({datetime.now():%Y-%m-%d %H:%M})")
            await session.commit(Noted(_ALONE))
            result = _ENDINGS.get(await commands.submit(session, nobody, [Text(schedule.prompt)]), "stopped at a limit")
        except HermesError as error:
            result = f"failed. {error}"
        finally:
            session.only_grants, session.withheld = None, frozenset()
        await schedules.change(database, schedule.id, last_result=result)
