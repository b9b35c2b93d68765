"""What the user has allowed for good, per project."""

from collections.abc import Iterable

from msgspec import Struct

from hermesd.core.entries import GrantKind
from hermesd.core.errors import NotFound
from hermesd.store.database import Database, Statement


class Grant(Struct, frozen=True):
    kind: GrantKind
    subject: str


async def of_project(database: Database, project: str) -> dict[Grant, int]:
    """The project's grants, each with the number that revokes it."""
    rows = await database.read_cached("SELECT id, kind, subject FROM grants WHERE project = ? ORDER BY id", project)
    return {Grant(kind, subject): number for number, kind, subject in rows}


async def add(database: Database, project: str, grants: Iterable[Grant]) -> None:
    rows = [(project, grant.kind, grant.subject) for grant in grants]
    await _change(database, ("INSERT OR IGNORE INTO grants (project, kind, subject) VALUES (?, ?, ?)", rows))


async def revoke(database: Database, project: str, which: str) -> int:
    """Revoke one grant by its number, or "all". Returns how many went."""
    numbers = [n for n in (await of_project(database, project)).values() if which in ("all", str(n))]
    if not numbers and which != "all":
        raise NotFound(f"This project has no grant {which!r}. Give a number from the list of grants, or `all`.")
    await _change(database, ("DELETE FROM grants WHERE id = ?", [(number,) for number in numbers]))
    return len(numbers)


async def _change(database: Database, statement: Statement) -> None:
    try:
        await database.write(statement)
    finally:
        database.cache = {}
