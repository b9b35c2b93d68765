"""The `_hermesd/cli/…` methods behind the command line. They are not public, and change with it."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from anyio import to_thread

from hermesd.acp.wire import Json
from hermesd.agent.directory import Directory
from hermesd.store import exchange, grants
from hermesd.workspace.git import project_of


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
    return {"path": str(database.path), "findings": [row[0] for row in await database.read("PRAGMA quick_check(5)")]}


def _project(params: Json) -> str:
    return str(project_of(Path(os.path.realpath(params["cwd"]))))


METHODS: dict[str, Callable[[Directory, Json], Awaitable[Json]]] = {
    "_hermesd/cli/export": _export,
    "_hermesd/cli/import": _import,
    "_hermesd/cli/grants": _grants,
    "_hermesd/cli/revoke": _revoke,
    "_hermesd/cli/check_database": _check_database,
}
