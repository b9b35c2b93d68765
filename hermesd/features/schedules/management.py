"""Adds, lists and changes schedules: the cronjob tool for the model, and the requests behind `hermesd cron`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from anyio import to_thread

from hermesd.agent import Application, Call, Operation, Outcome, Tool, Turn
from hermesd.core.entries import CallView
from hermesd.core.errors import InvalidInput
from hermesd.core.frontend import Peer
from hermesd.core.text import Json, one_line
from hermesd.policy import scheduled
from hermesd.policy.gate import Acts, Effect, Reads
from hermesd.store import exchange, schedules


class CronJob(Tool, frozen=True, rename={"label": "name"}):
    """Schedule a prompt to run later or repeatedly, in this folder. Each run is a new session that knows only the
    prompt. It may read, and run the commands in allow; edits and all else wait for the user. schedule is a cron
    expression, "every 2h", "in 30m" or an ISO time."""

    name = "cronjob"
    listed = False
    alone = True
    owner_only = True
    scriptable = False
    action: Literal["create", "list", "pause", "resume", "run", "remove"]
    job_id: str | int = ""
    prompt: str = ""
    schedule: str = ""
    label: str = ""
    timezone: Annotated[str, msgspec.Meta(description="Such as Europe/Berlin; default the user's")] = ""
    allow: Annotated[tuple[str, ...], msgspec.Meta(description="Commands, host:NAME for the web, or tool:NAME")] = ()

    def view(self, cwd: Path) -> CallView:
        return CallView(one_line(f"Schedule: {self.action} {self.label or self.job_id}", 100))

    async def effect(self, turn: Turn) -> Effect:
        if self.action == "list":
            return Reads()
        schedule = await (self._new(turn) if self.action == "create" else self._find(turn))
        return Acts(f"{self.action.capitalize()} this schedule:\n{scheduled.described(schedule)}")

    async def run(self, call: Call) -> Outcome:
        turn = call.turn
        if self.action == "list":
            return Outcome("\n\n".join(map(scheduled.described, await self._here(turn))) or "No schedules here.")
        if self.action == "create":
            return Outcome(scheduled.described(await schedules.add(turn.database, await self._new(turn))))
        return Outcome(await scheduled.manage(turn.database, await self._find(turn), self.action))

    async def _new(self, turn: Turn) -> schedules.Schedule:
        wanted = scheduled.Request(self.prompt, self.schedule, self.label, self.timezone, self.allow)
        return await to_thread.run_sync(scheduled.plan, wanted, turn.session.folder, turn.home, turn.env)

    async def _here(self, turn: Turn) -> list[schedules.Schedule]:
        return [
            x
            for x in await schedules.every(turn.database)
            if Path(x.cwd).is_relative_to(turn.project) or Path(x.cwd) == turn.session.folder
        ]

    async def _find(self, turn: Turn) -> schedules.Schedule:
        schedule = await schedules.find(turn.database, str(self.job_id or self.label))
        if schedule.id not in [x.id for x in await self._here(turn)]:
            raise InvalidInput("That schedule belongs to another project.")
        return schedule


async def _add(app: Application, peer: Peer, params: Json) -> Json:
    wanted, cwd = msgspec.convert(params["request"], scheduled.Request), Path(os.path.realpath(params["cwd"]))
    schedule = await to_thread.run_sync(scheduled.plan, wanted, cwd, app.services.home, peer.env)
    return {"text": scheduled.described(await schedules.add(app.services.database, schedule))}


async def _list(app: Application, peer: Peer, params: Json) -> Json:
    found = await schedules.every(app.services.database)
    rows = [
        {"id": x.id, "name": x.name, "prompt": x.prompt, "cwd": x.cwd, "when": x.when, "timezone": x.timezone}
        | {"paused": x.paused, "nextAt": x.due_at and exchange.iso_time(x.due_at)}
        | {"lastResult": x.last_result, "lastSessionId": x.last_session}
        for x in found
    ]
    return {"schedules": rows, "text": "\n\n".join(map(scheduled.described, found))}


async def _manage(app: Application, peer: Peer, params: Json) -> Json:
    database = app.services.database
    return {"text": await scheduled.manage(database, await schedules.find(database, params["which"]), params["action"])}


OPERATIONS = {
    "_hermesd/cli/schedule": Operation(_add),
    "_hermesd/cli/schedules": Operation(_list),
    "_hermesd/cli/manage_schedule": Operation(_manage),
}
