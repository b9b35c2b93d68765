"""The `_hermesd/cli/…` requests that belong to no feature. They are not public, and change with the command line."""

from pathlib import Path

import msgspec
from anyio import to_thread

from hermesd.agent.feature import Application, Operation
from hermesd.core.frontend import Peer
from hermesd.providers.exchange import Json
from hermesd.store import exchange, grants
from hermesd.workspace.git import project_at


async def _export(app: Application, peer: Peer, params: Json) -> Json:
    session = await exchange.export(app.services.database, params["sessionId"])
    return {"line": (await to_thread.run_sync(msgspec.json.encode, session)).decode()}


async def _import(app: Application, peer: Peer, params: Json) -> Json:
    imported, skipped = await exchange.import_file(app.services.database, Path(params["path"]), params["name"])
    return {"imported": imported, "skipped": skipped}


async def _grants(app: Application, peer: Peer, params: Json) -> Json:
    held = await grants.of_project(app.services.database, project_at(params["cwd"]))
    return {"grants": [{"id": number, "kind": grant.kind, "subject": grant.subject} for grant, number in held.items()]}


async def _revoke(app: Application, peer: Peer, params: Json) -> Json:
    return {"revoked": await grants.revoke(app.services.database, project_at(params["cwd"]), params["which"])}


async def _check_database(app: Application, peer: Peer, params: Json) -> Json:
    return {"path": str(app.services.database.path), "findings": await app.services.database.check()}


OPERATIONS = {
    "_hermesd/cli/export": Operation(_export),
    "_hermesd/cli/import": Operation(_import),
    "_hermesd/cli/grants": Operation(_grants),
    "_hermesd/cli/revoke": Operation(_revoke),
    "_hermesd/cli/check_database": Operation(_check_database),
}
