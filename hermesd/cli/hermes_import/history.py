"""Sessions, from state.db."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from hermesd.cli.hermes_import.job import ImportJob, items, table
from hermesd.client.admin import Admin
from hermesd.core.entries import Answered, CallEnded, CallView, Entry, Noted, Prompted, Text, ToolCall
from hermesd.core.errors import HermesError
from hermesd.core.text import count, one_line, parse_json
from hermesd.workspace import disk

Row = dict[str, Any]

_COPY_TRIES = 5
_STRUCTURED = "\0json:"  # starts a content that is a list of parts
_SUMMARY_MARKS = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]", "[PRIOR CONTEXT")


def import_sessions(job: ImportJob) -> None:
    if not (path := job.source / "state.db").is_file():
        return
    skipped: Counter[str] = Counter()
    no_folder, wanted = set(), list[str]()
    with _copy_of(path) as database, tempfile.NamedTemporaryFile() as file:
        for session in map(dict, database.execute("SELECT * FROM sessions ORDER BY started_at").fetchall()):
            name, settings = "_".join(str(session["id"]).split()), table(_json(session.get("model_config")))
            if job.is_recorded("session", name):
                skipped["imported before"] += 1
            elif session.get("source") == "subagent" or "_delegate_from" in settings:
                skipped["the work of subagents"] += 1
            elif not (log := _log(database, session)):
                skipped["empty"] += 1
            else:
                if not os.path.isabs(cwd := str(session.get("cwd") or settings.get("cwd") or "")):
                    cwd = str(Path.home())
                    no_folder.add(name)
                wanted.append(name)
                exported = {"id": name, "cwd": cwd, "title": session.get("title"), "messages": [], "log": log}
                file.write(msgspec.json.encode(exported) + b"\n")
        file.flush()
        imported = Admin().import_sessions(file.name, str(path))[0] if wanted and not job.dry_run else wanted
    for name in wanted:
        job.record("session", name)
    if imported:
        job.done(count(len(imported), "session"))
    skipped["here already"] = len(wanted) - len(imported)
    for why, number in (+skipped).items():
        job.skip(count(number, "session"), why)
    if placeless := no_folder.intersection(imported):
        job.advise(f"{count(len(placeless), 'session')} named no folder; look for them in {Path.home()}.")


@contextlib.contextmanager
def _copy_of(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens a copy of the database, since even a reader of one in WAL mode writes beside it."""
    files = [path, *(path.with_name(path.name + suffix) for suffix in ("-wal", "-journal"))]
    with tempfile.TemporaryDirectory(prefix="hermesd-import-") as scratch:
        for attempt in range(_COPY_TRIES):
            (folder := Path(scratch, str(attempt))).mkdir()
            before = [disk.stamp(file) for file in files]
            for file in files:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copyfile(file, folder / file.name)
            if before == [disk.stamp(file) for file in files]:
                break
            shutil.rmtree(folder)
        else:
            raise HermesError(f"{path} keeps changing. Stop Hermes Agent, and run this again.")
        try:
            with contextlib.closing(sqlite3.connect(folder / path.name)) as database:
                database.text_factory = lambda data: data.decode(errors="replace")
                database.row_factory = sqlite3.Row  # The columns differ between versions.
                yield database
        except (sqlite3.Error, KeyError) as error:
            raise HermesError(f"Cannot read {path} as Hermes Agent's database: {error}.") from None


def _log(database: sqlite3.Connection, session: Row) -> list[Row]:
    stored = database.execute("SELECT * FROM messages WHERE session_id = ? ORDER BY id", [session["id"]])
    # A row that is neither active nor compacted was taken back by the user.
    rows = [row for row in map(dict, stored) if row.get("active") != 0 or row.get("compacted")]
    if any(row.get("compacted") for row in rows):
        rows = _without_compactions(rows)
    log, results = [], dict[str, Row]()
    # Backwards, so that each call meets its results: providers refuse one without the other.
    for row in reversed(rows):
        text, entries = _text(row), list[Entry]()
        if row["role"] == "tool":
            results[str(row.get("tool_call_id"))] = row
            continue
        if text.startswith(_SUMMARY_MARKS):
            entries = [Noted(text)]
        elif row["role"] == "user" and text:
            entries = [Prompted((Text(text),))]
        elif row["role"] == "assistant":
            calls = {call.id: call for call in _calls(row) if call.id in results}
            ends = [_ended(call, results[call.id]) for call in calls.values()]
            entries = [Answered(text, calls=tuple(calls.values())), *ends] if text or calls else []
        at = row.get("timestamp")
        at = at if isinstance(at, int | float) and 0 <= at < 2**37 else 0
        log += [{"at": at, "entry": entry} for entry in reversed(entries)]
        results = {}
    return log[::-1]


def _without_compactions(rows: list[Row]) -> list[Row]:
    """Drops what compacting appended: a summary, between copies of the first and last messages."""
    keys = [
        (row["role"], row.get("tool_call_id") or tuple(call.id for call in _calls(row)) or _text(row)) for row in rows
    ]
    first = {key: at for at, key in reversed(list(enumerate(keys)))}
    dropped = set()
    for summary in (at for at, row in enumerate(rows) if _text(row).startswith(_SUMMARY_MARKS)):
        dropped.add(summary)
        for step in (-1, 1):
            at = summary + step
            while 0 <= at < len(rows) and first[keys[at]] < min(at, summary):
                dropped.add(at)
                at += step
    return [row for at, row in enumerate(rows) if at not in dropped]


def _text(row: Row) -> str:
    content = row.get("content") or ""
    text = content.decode(errors="replace") if isinstance(content, bytes) else str(content)
    if not text.startswith(_STRUCTURED):
        return text
    parts = [part if isinstance(part, dict) else {"text": part} for part in items(_json(text[len(_STRUCTURED) :]))]
    return "\n".join(str(part.get("text") or part.get("text_summary") or "[an attachment]") for part in parts)


def _calls(row: Row) -> Iterator[ToolCall]:
    for call in map(table, items(_json(row.get("tool_calls")))):
        function = table(call.get("function")) or call
        arguments = function.get("arguments")
        arguments = table(_json(arguments) if isinstance(arguments, str) else arguments)
        if function.get("name"):
            yield ToolCall(str(call.get("id")), str(function["name"]), msgspec.json.encode(arguments).decode())


def _ended(call: ToolCall, result: Row) -> CallEnded:
    arguments, outcome = table(_json(call.arguments)), table(_json(text := _text(result)))
    subject = next((str(arguments[name]) for name in ("command", "path", "name", "query") if name in arguments), "")
    ok = not outcome.get("error") and outcome.get("success") is not False
    return CallEnded(call.id, ok, text, CallView(one_line(f"{call.name} {subject}", 100)))


def _json(text: object) -> Any:
    try:
        return parse_json(text) if isinstance(text, str) else None
    except ValueError:
        return None
