"""Watches the disk for a language server that leaves that to its client, and would otherwise go stale."""

import logging
import os
import threading
import time
from pathlib import Path
from typing import Any

import anyio
from lsprotocol.types import FileChangeType
from watchdog import events
from watchdog.observers import Observer

logger = logging.getLogger(__name__)

_MAX_PENDING = 10_000
_BLIND_FOR_S = 30  # how long a server that nothing can watch for is trusted after its last question
_NOISE = ("/.git/", "/__pycache__/", "/.hermesd-", "_cache/", "/target/debug/", "/target/release/")
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileDeletedEvent,
    events.FileMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]


class Watcher(events.FileSystemEventHandler):
    """Collects changes until the next question, so that an idle server does no work."""

    def __init__(self, root: Path) -> None:
        self.wanted = anyio.Event()  # set once the server asks to be told of changes
        self._root = str(root)
        self._pending: dict[str, tuple[bool, bool]] = {}  # whether each path existed, and whether it exists
        self._lock = threading.Lock()
        self._lost = self._blind = False

    async def run(self) -> None:
        await self.wanted.wait()
        observer = Observer()
        try:
            observer.schedule(self, self._root, recursive=True, event_filter=_WANTED)
            await anyio.to_thread.run_sync(observer.start)
            await anyio.sleep_forever()
        except OSError as error:
            logger.warning("Cannot watch %s for its language server: %s", self._root, error)
            self._blind = True
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(observer.stop)

    def lost_since(self, used_at: float) -> bool:
        return self._lost or (self._blind and time.monotonic() - used_at > _BLIND_FOR_S)

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent):
            self._lost = True
        elif isinstance(event, events.FileMovedEvent):
            self.note(os.fsdecode(event.src_path), True, False)
            self.note(os.fsdecode(event.dest_path), False, True)
        else:
            self.note(os.fsdecode(event.src_path), event.event_type != "created", event.event_type != "deleted")

    def note(self, path: str, existed: bool, exists: bool) -> None:
        if any(part in path[len(self._root) :] for part in _NOISE):
            return
        with self._lock:
            if len(self._pending) < _MAX_PENDING:
                self._pending[path] = self._pending.get(path, (existed,))[0], exists
            else:
                self._lost = True

    def take(self) -> list[dict[str, Any]]:
        """The changes so far, as LSP's file events."""
        with self._lock:
            pending, self._pending = self._pending, {}
        found = []
        for path, (existed, exists) in pending.items():
            # A file that is saved by a rename looks new, so a new file counts as changed too.
            kinds = [FileChangeType.Created] * (not existed) + [FileChangeType.Changed]
            found += [{"uri": Path(path).as_uri(), "type": x} for x in (kinds if exists else [FileChangeType.Deleted])]
        return found
