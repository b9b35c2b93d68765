"""File contents by digest, and the journal of edits that have begun but not finished."""

import hashlib
import zlib
from collections.abc import Mapping

import msgspec
from anyio import to_thread

from hermesd.core.entries import Edited, FileEdit
from hermesd.core.errors import StorageError
from hermesd.store.database import Database, Statement


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def saving_blobs(session: str, by_digest: Mapping[str, bytes]) -> Statement:
    """Compresses, so call it off the event loop."""
    rows = [(session, name, zlib.compress(data, 1)) for name, data in by_digest.items()]
    return "INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", rows


async def read_blob(database: Database, session: str, name: str) -> bytes:
    rows = await database.read("SELECT compressed FROM blobs WHERE session = ? AND digest = ?", session, name)
    if not rows:
        raise StorageError("The earlier contents of a file are not stored with this session.")
    return await to_thread.run_sync(zlib.decompress, rows[0][0])


async def read_sides(database: Database, session: str, file: FileEdit) -> tuple[bytes | None, bytes | None]:
    before = await read_blob(database, session, file.before) if file.before else None
    return before, await read_blob(database, session, file.after) if file.after else None


def beginning(journal_id: str, session: str, edit: Edited) -> Statement:
    return "INSERT INTO journal VALUES (?, ?, ?)", [(journal_id, session, msgspec.json.encode(edit).decode())]


def finishing(journal_id: str) -> Statement:
    return "DELETE FROM journal WHERE id = ?", [(journal_id,)]


async def unfinished(database: Database) -> list[tuple[str, str, Edited]]:
    rows = await database.read("SELECT id, session, body FROM journal ORDER BY rowid")
    return [(journal_id, session, msgspec.json.decode(body, type=Edited)) for journal_id, session, body in rows]
