"""Copies what can still be read of a damaged database into its successor. Blocking."""

import contextlib
import sqlite3
from pathlib import Path


def salvage(damaged: Path, successor: Path) -> int:
    """Copies the rows, and returns the number of sessions. A log is copied up to its first unreadable entry."""
    with (
        contextlib.closing(sqlite3.connect(f"{damaged.as_uri()}?mode=ro", uri=True)) as old,
        contextlib.closing(sqlite3.connect(successor)) as new,
        new,
    ):
        new.execute("PRAGMA foreign_keys = ON")

        def copy(table: str, clause: str = "", *parameters: str) -> None:
            with contextlib.suppress(sqlite3.DatabaseError):
                rows = old.execute(f"SELECT * FROM {table} {clause}", parameters)
                names = [column[0] for column in rows.description]
                marks = ", ".join("?" * len(names))
                new.executemany(f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) VALUES ({marks})", rows)

        copy("sessions")
        sessions = new.execute("SELECT id FROM sessions").fetchall()
        for (session,) in sessions:
            copy("entries", "WHERE session = ? ORDER BY position", session)
            copy("blobs", "WHERE session = ?", session)
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for (table,) in new.execute(listing).fetchall():
            if table not in ("sessions", "entries", "blobs"):
                copy(table)
    return len(sessions)
