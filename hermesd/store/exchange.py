"""Sessions as JSON Lines, a session a line."""

import codecs
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
from anyio import to_thread
from msgspec import Meta, Struct

from hermesd.core.entries import Answered, Configured, Edited, Entry, Noted, Prompted, Text
from hermesd.core.errors import InvalidInput, NotFound
from hermesd.core.text import one_line, parse_json
from hermesd.store import edits, sessions
from hermesd.store.database import Database, Statement
from hermesd.store.sessions import SessionInfo

_MARKS = {codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


class _Message(Struct):
    role: str
    content: str | list[Text] | None
    timestamp: str


class _Logged(Struct):
    at: float
    entry: Entry


class Exported(Struct, omit_defaults=True):
    """`messages` is for other programs. `log` and `blobs` are the whole session, and win where they are present."""

    id: Annotated[str, Meta(min_length=1)]
    cwd: str
    messages: list[_Message]
    title: str | None = None
    log: list[_Logged] = []
    blobs: list[bytes] = []


def iso_time(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat()


async def export(database: Database, session: str) -> Exported:
    info = await sessions.find(database, session)
    log = [_Logged(at, entry) async for at, entry in sessions.read_log(database, session)]
    messages = [
        _Message("user" if isinstance(row.entry, Prompted) else "assistant", row.entry.text, iso_time(row.at))
        for row in log
        if isinstance(row.entry, Prompted) or (isinstance(row.entry, Answered) and row.entry.text)
    ]
    files = [file for row in log if isinstance(row.entry, Edited) for file in row.entry.files]
    digests = sorted({name for file in files for name in (file.before, file.after) if name})
    blobs = [await edits.read_blob(database, session, name) for name in digests]
    return Exported(info.id, info.cwd, messages, info.title, log, blobs)


async def import_file(database: Database, path: Path, name: str) -> tuple[list[str], list[str]]:
    """Returns the ids imported, and those skipped because they exist. One bad line imports nothing."""
    imported: list[str] = []
    skipped: list[str] = []
    for session, statements in await to_thread.run_sync(_read, path, name):
        try:
            await sessions.find(database, session)
            skipped.append(session)
        except NotFound:
            await database.write(*statements)
            imported.append(session)
    return imported, skipped


def _read(path: Path, name: str) -> list[tuple[str, list[Statement]]]:
    found = []
    try:
        with path.open("rb") as file:
            encoding = _MARKS.get(file.read(2), "utf-8")
        with path.open(encoding=encoding) as lines:
            for number, marked in enumerate(lines, 1):
                # Joining files leaves a byte order mark at the start of each.
                if line := marked.removeprefix("\ufeff").strip():
                    try:
                        session = msgspec.convert(parse_json(line), Exported)
                        found.append((session.id, _statements(session)))
                    except (ValueError, msgspec.ValidationError) as error:
                        raise InvalidInput(
                            f"{name}, line {number}: {error}. Each line must be one session as a JSON object. "
                            "Nothing was imported."
                        ) from None
    except UnicodeError:
        raise InvalidInput(f"{name} is not UTF-8 or UTF-16 text. Save it as UTF-8. Nothing was imported.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot read {name}: {error.strerror}.") from None
    return found


def _statements(session: Exported) -> list[Statement]:
    if not os.path.isabs(session.cwd):
        raise ValueError(f"cwd must be an absolute path, not {session.cwd!r}")
    log = [(row.at, _without_mode(row.entry)) for row in session.log] or list(map(_entry, session.messages))
    for at, _ in log:
        if not 0 <= at < 2**37:
            raise ValueError(f"the time {at} is out of range")
    first = next((entry.text for _, entry in log if isinstance(entry, Prompted)), "")
    title = session.title or one_line(first, 60) or "Imported session"
    updated_at = max((at for at, _ in log), default=datetime.now(UTC).timestamp())
    return [
        sessions.saving(SessionInfo(session.id, os.path.realpath(session.cwd), (), title, updated_at)),
        sessions.appending(session.id, 0, log),
        edits.saving_blobs(session.id, session.blobs),
    ]


def _without_mode(entry: Entry) -> Entry:
    """A file from elsewhere must not widen what runs unasked."""
    return msgspec.structs.replace(entry, mode=None) if isinstance(entry, Configured) else entry


def _entry(message: _Message) -> tuple[float, Entry]:
    try:
        moment = datetime.fromisoformat(message.timestamp.strip())
    except ValueError:
        raise ValueError(f"the timestamp {message.timestamp!r} is not ISO 8601, as in 2026-01-31T09:30:00Z") from None
    at = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    content: Any = message.content or ""
    text = content if isinstance(content, str) else "\n".join(part.text for part in content)
    match message.role.strip().lower():
        case "user":
            return at, Prompted((Text(text),))
        case "assistant":
            return at, Answered(text)
        case "system" | "developer" | "tool" as role:
            return at, Noted(f"An imported {role} message:\n{text}")
    raise ValueError(f"the role {message.role!r} is not user, assistant, system or tool")
