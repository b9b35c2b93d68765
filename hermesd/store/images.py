"""The images of log entries, a file each. Writing one into the database would keep every other session waiting.

In a stored entry, an image with no data is one that has a file.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from anyio import to_thread
from msgspec import structs

from hermesd.core.entries import CallEnded, Entry, Image, Part, Prompted, Text
from hermesd.core.errors import StorageError
from hermesd.store.database import Database

_MISSING = "[An image whose file is missing from hermesd's state directory.]"


async def save(database: Database, session: str, position: int, entry: Entry) -> Entry:
    """Writes the entry's images, and returns the entry as the database is to hold it."""

    def write(path: Path, image: Image) -> Part:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(image.data.encode())
            file.flush()
            os.fsync(file.fileno())
        return Image(image.media_type, "")

    return await _replace_images(database, session, position, entry, write)


async def load(database: Database, session: str, position: int, entry: Entry) -> Entry:
    def read(path: Path, image: Image) -> Part:
        try:
            return Image(image.media_type, image.data or path.read_bytes().decode(errors="replace"))
        except FileNotFoundError:
            return Text(_MISSING)

    return await _replace_images(database, session, position, entry, read)


async def copy(database: Database, source: str, target: str) -> None:
    with _explained(), contextlib.suppress(FileNotFoundError):  # Most sessions have no image.
        await to_thread.run_sync(shutil.copytree, _folder(database, source), _folder(database, target))


async def delete(database: Database, session: str) -> None:
    with _explained(), contextlib.suppress(FileNotFoundError):
        await to_thread.run_sync(shutil.rmtree, _folder(database, session))


async def _replace_images(
    database: Database, session: str, position: int, entry: Entry, change: Callable[[Path, Image], Part]
) -> Entry:
    async def changed(parts: Sequence[Part]) -> list[Part]:
        folder = _folder(database, session)
        with _explained():
            return [
                await to_thread.run_sync(change, folder / f"{position}-{n}", part) if isinstance(part, Image) else part
                for n, part in enumerate(parts)
            ]

    if isinstance(entry, Prompted) and any(isinstance(part, Image) for part in entry.parts):
        return structs.replace(entry, parts=tuple(await changed(entry.parts)))
    if isinstance(entry, CallEnded) and entry.images:
        parts = await changed(entry.images)
        text = "\n".join([entry.text, *(part.text for part in parts if isinstance(part, Text))])
        return structs.replace(entry, text=text, images=tuple(part for part in parts if isinstance(part, Image)))
    return entry


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "Check the permissions and the free space."
        raise StorageError(f"Cannot use a session's images: {error}. {advice}") from error


def _folder(database: Database, session: str) -> Path:
    # The id of an imported session can be any text.
    return database.path.with_name("images") / hashlib.sha256(session.encode()).hexdigest()[:32]
