"""Tells when a folder of skills has changed."""

import asyncio
import logging
import os
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from anyio import to_thread

logger = logging.getLogger(__name__)

_SETTLE_S = 0.2


class Watcher:
    def __init__(self, changed: Callable[[set[Path]], object]) -> None:
        self._changed = changed
        self._observer: Any = None
        self._watches: dict[tuple[Path, int], Any] = {}  # by folder and inode, since a folder can be made anew
        self._waiting: set[Path] = set()

    async def watch(self, folders: Collection[Path]) -> None:
        """Watches those of these that exist, and no others. One that has come or gone counts as changed."""
        if folders or self._watches:
            for folder in await to_thread.run_sync(self._adjust, folders, asyncio.get_running_loop()):
                self._note(folder)

    def _adjust(self, folders: Collection[Path], loop: asyncio.AbstractEventLoop) -> list[Path]:
        wanted = {(folder, os.stat(folder).st_ino) for folder in folders if os.path.isdir(folder)}
        different = wanted ^ self._watches.keys()
        for key in different - wanted:
            if watch := self._watches.pop(key):
                self._observer.unschedule(watch)
        for key in different & wanted:
            self._watches[key] = self._schedule(key[0], loop)
        if self._observer and not self._watches:
            self._observer.stop()
            self._observer = None
        return [folder for folder, _ in different]

    def _schedule(self, folder: Path, loop: asyncio.AbstractEventLoop) -> Any:
        from watchdog import events, observers

        note = self._note

        class Handler(events.FileSystemEventHandler):
            def on_any_event(self, event: events.FileSystemEvent) -> None:
                loop.call_soon_threadsafe(note, folder)

        if self._observer is None:
            self._observer = observers.Observer()
            self._observer.start()
        # Without a filter every read is an event, and a search through the folder floods the queue.
        kinds: list[Any] = [events.FileModifiedEvent, events.EventsLostEvent]
        kinds += [getattr(events, f"{a}{b}Event") for a in ("File", "Dir") for b in ("Created", "Deleted", "Moved")]
        try:
            return self._observer.schedule(Handler(), str(folder), recursive=True, event_filter=kinds)
        except OSError as error:
            logger.warning("Cannot watch %s, so its changes reach only new sessions: %s", folder, error)
            return None

    def _note(self, folder: Path) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_later(_SETTLE_S, self._report)
        self._waiting.add(folder)

    def _report(self) -> None:
        folders, self._waiting = self._waiting, set()
        self._changed(folders)
