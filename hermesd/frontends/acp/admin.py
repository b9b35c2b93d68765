"""The `_hermesd/cli/…` methods behind the command line. They are not public, and change with it."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import msgspec
from anyio import to_thread

from hermesd.agent import learning_commands
from hermesd.agent.directory import Directory
from hermesd.frontends.acp.methods import project_at
from hermesd.frontends.acp.wire import Json
from hermesd.knowledge.authoring import Author
from hermesd.policy import scheduled
from hermesd.store import exchange, grants, schedules


async def _export(directory: Directory, params: Json) -> Json:
    session = await exchange.export(directory.services.database, params["sessionId"])
    return {"line": (await to_thread.run_sync(msgspec.json.encode, session)).decode()}


async def _import(directory: Directory, params: Json) -> Json:
    imported, skipped = await exchange.import_file(directory.services.database, Path(params["path"]), params["name"])
    return {"imported": imported, "skipped": skipped}


async def _grants(directory: Directory, params: Json) -> Json:
    held = await grants.of_project(directory.services.database, _project(params))
    return {"grants": [{"id": number, "kind": grant.kind, "subject": grant.subject} for grant, number in held.items()]}


async def _revoke(directory: Directory, params: Json) -> Json:
    return {"revoked": await grants.revoke(directory.services.database, _project(params), params["which"])}


async def _check_database(directory: Directory, params: Json) -> Json:
    database = directory.services.database
    return {"path": str(database.path), "findings": await database.check()}


async def _reindex(directory: Directory, params: Json) -> Json:
    return {"sessions": await directory.services.library.indexer.rebuild()}


async def _learned(directory: Directory, params: Json) -> Json:
    return {"text": await learning_commands.on_learned(directory.services, _project(params), params["argument"])}


async def _memory(directory: Directory, params: Json) -> Json:
    author = Author(directory.services.home, _project(params), "the user")
    return {"text": await learning_commands.on_memory(directory.services, author, params["argument"])}


async def _reflect(directory: Directory, params: Json) -> Json:
    reflect = partial(learning_commands.on_reflect, peer=params["peer"])
    return {"text": await directory.learn_from(params["sessionId"], reflect)}


async def _schedule(directory: Directory, params: Json) -> Json:
    wish, cwd = msgspec.convert(params["wish"], scheduled.Wish), Path(os.path.realpath(params["cwd"]))
    schedule = await to_thread.run_sync(scheduled.plan, wish, cwd, directory.services.home, params["peer"].env)
    return {"text": scheduled.described(await schedules.add(directory.services.database, schedule))}


async def _schedules(directory: Directory, params: Json) -> Json:
    found = await schedules.every(directory.services.database)
    rows = [
        {"id": x.id, "name": x.name, "prompt": x.prompt, "cwd": x.cwd, "when": x.when, "timezone": x.timezone}
        | {"paused": x.paused, "nextAt": x.due_at and exchange.iso_time(x.due_at)}
        | {"lastResult": x.last_result, "lastSessionId": x.last_session}
        for x in found
    ]
    return {"schedules": rows, "text": "\n\n".join(map(scheduled.described, found))}


async def _manage_schedule(directory: Directory, params: Json) -> Json:
    database = directory.services.database
    return {"text": await scheduled.manage(database, await schedules.find(database, params["which"]), params["action"])}


def _project(params: Json) -> str:
    return project_at(params["cwd"])


# Each is also given the connection, as `peer`.
METHODS: dict[str, Callable[[Directory, Json], Awaitable[Json]]] = {
    f"_hermesd/cli/{serve.__name__[1:]}": serve
    for serve in (
        _export,
        _import,
        _grants,
        _revoke,
        _check_database,
        _reindex,
        _learned,
        _memory,
        _reflect,
        _schedule,
        _schedules,
        _manage_schedule,
    )
}
