"""What a project's sessions remember: which entries fit the prompt, and which of the rest a request calls for."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from hermesd.core.errors import HermesError
from hermesd.core.suspicion import unhidden
from hermesd.core.text import clip
from hermesd.knowledge import notes, places, words
from hermesd.knowledge.notes import Note

_MAX_RECALLED = 5
_TRUST = {"high": 2, "medium": 1}


class Shelf(Struct, frozen=True):
    title: str
    path: Path
    budget_chars: int


class Memory:
    """Each entry is a line, as the model sees it. Blocking to make, so that a prompt then costs little."""

    def __init__(self, always: Sequence[str] = (), rest: Sequence[str] = (), faults: Sequence[str] = ()) -> None:
        self.always, self.rest, self.faults = tuple(always), tuple(rest), tuple(faults)
        self.stored = frozenset((*always, *rest))
        self._index = words.Index(rest)

    def relevant(self, prompt: str) -> list[str]:
        return [self.rest[n] for n in self._index.most_relevant(prompt, _MAX_RECALLED)]


@lru_cache(maxsize=256)
def shelves(home: Path, project: str) -> tuple[Shelf, Shelf, Shelf]:
    return (
        Shelf("user", places.user_path(home), 1500),
        Shelf("global", places.memory_path(home, None), 1000),
        Shelf("project", places.memory_path(home, project), 2500),
    )


def stamp(home: Path, project: str) -> tuple[object, ...]:
    """Changes whenever one of the files does. Cheap enough for the event loop."""
    stamps: list[object] = []
    for shelf in shelves(home, project):
        try:
            status = os.stat(shelf.path)
            stamps.append((status.st_ino, status.st_mtime_ns, status.st_size))
        except OSError:
            stamps.append(None)
    return tuple(stamps)


def load(home: Path, project: str) -> Memory:
    """Blocking. What people wrote comes first, then what is surest, then what is newest."""
    always: list[str] = []
    rest: list[str] = []
    faults = []
    for shelf in shelves(home, project):
        try:
            found = notes.read(shelf.path)
        except HermesError as error:
            faults.append(f"A memory file was not used. {error}")
            continue
        lines, room, chosen = [_line(shelf, note) for note in found], shelf.budget_chars, set()
        order = [(not note.date, _TRUST.get(note.confidence, 0), note.date, n) for n, note in enumerate(found)]
        for *_, n in sorted(order, reverse=True):
            if len(lines[n]) <= room:
                room -= len(lines[n])
                chosen.add(n)
        always += [line for n, line in enumerate(lines) if n in chosen]
        rest += [line for n, line in reversed(list(enumerate(lines))) if n not in chosen]
    return Memory(always, rest, faults)


def fenced(lines: Iterable[str]) -> str:
    body = "\n".join(lines).replace("</memory", "<\\/memory")
    return f"<memory>\n{body}\n</memory>"


def find(found: Sequence[Note], text: str) -> list[Note]:
    """The entry that is exactly this text, else those that hold it."""
    wanted = " ".join(text.casefold().split())
    exact = [note for note in found if notes.same(note.text, text)]
    return exact[:1] or [note for note in found if wanted and wanted in " ".join(note.text.casefold().split())]


def _line(shelf: Shelf, note: Note) -> str:
    label = ", ".join(filter(None, (shelf.title, note.date, "unsure" if note.confidence == "low" else "")))
    return f"- ({label}) {unhidden(clip(note.text, 2 * notes.MAX_ENTRY_CHARS))}".replace("\n", "\n  ")
