"""The requests behind `hermesd cron`."""

import os
from pathlib import Path

import msgspec
from anyio import to_thread

from hermesd.agent.feature import Application, Operation
from hermesd.core.frontend import Peer
from hermesd.policy import scheduled
from hermesd.providers.exchange import Json
from hermesd.store import exchange, schedules


async def _add(app: Application, peer: Peer, params: Json) -> Json:
    wanted, cwd = msgspec.convert(params["wish"], scheduled.Request), Path(os.path.realpath(params["cwd"]))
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
