"""Copies of the files that a command is about to be able to change. Blocking.

They go into one nameless temporary file, which vanishes with the daemon. A file is copied again only once it has
changed. In a large repository, a file whose very bytes git holds is not copied at all.
"""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from hermesd.core.errors import HermesError
from hermesd.environments.git import Git
from hermesd.workspace import disk, git
from hermesd.workspace.scan import Scan, Status

MAX_COPIED_BYTES = 256 * 1024 * 1024
# A file that changes again within one tick of its file system's clock may keep its status.
CLOCK_TICK_NS = 2_000_000_000
_MANY_FILES, _MANY_BYTES = 3000, 64 * 1024 * 1024


class Copies:
    def __init__(self, folder: Path) -> None:
        self.size_bytes = 0
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._places: dict[str, tuple[int, int] | Path] = {}  # by blob id: an offset and a size, or a repository
        self._known: dict[str, tuple[Status, str]] = {}  # by path
        self._keeping = threading.Lock()

    def close(self) -> None:
        self._file.close()

    def now_ns(self) -> int:
        """The time as files get it, which lags a little behind the system's clock."""
        os.utime(self._file.fileno())
        return os.fstat(self._file.fileno()).st_mtime_ns

    def keep(self, scan: Scan, run_git: Git) -> dict[str, str]:
        """Keeps the watched files, smallest first, and returns the blob id of each that can be restored."""
        with self._keeping:
            files = {path: status for path, status in scan.watched.items() if status.is_file}
            kept = {path: known[1] for path in files if (known := self._known.get(path)) and known[0] == files[path]}
            sizes = {p: x.size for p, x in files.items() if p not in kept and x.size <= disk.MAX_FILE_BYTES}
            settled_ns = time.time_ns() - CLOCK_TICK_NS
            fresh = self._from_git(scan.repositories, sizes, run_git)
            room = MAX_COPIED_BYTES - sum(files[p].size for p in kept if isinstance(self._places[kept[p]], tuple))
            for path in sorted((path for path in sizes if path not in fresh), key=sizes.__getitem__):
                if (room := room - sizes[path]) < 0:
                    break
                with contextlib.suppress(HermesError, OSError):
                    if found := disk.read(Path(path)):
                        fresh[path] = self._add(found[0])
            self._known.update((p, (files[p], blob)) for p, blob in fresh.items() if files[p].ctime_ns < settled_ns)
            return kept | fresh

    def read(self, blobs: Collection[str], run_git: Git) -> dict[str, bytes]:
        """Reads those of the blobs that are still to be had."""
        places = {blob: self._places[blob] for blob in blobs}
        found = {x: os.pread(self._file.fileno(), at[1], at[0]) for x, at in places.items() if isinstance(at, tuple)}
        for top in {place for place in places.values() if isinstance(place, Path)}:
            found |= git.read_blobs(run_git, top, [blob for blob, place in places.items() if place == top])
        return found

    def _from_git(self, repositories: list[Path], sizes: Mapping[str, int], run_git: Git) -> dict[str, str]:
        found: dict[str, str] = {}
        for top in repositories:
            own = {path: size for path, size in sizes.items() if path.startswith(f"{top}/") and path not in found}
            if len(own) > _MANY_FILES or sum(own.values()) > _MANY_BYTES:
                with contextlib.suppress(HermesError):
                    blobs = git.exact_blobs(run_git, top, own)
                    self._places |= {x: top for x in blobs.values() if not isinstance(self._places.get(x), tuple)}
                    found |= blobs
        return found

    def _add(self, data: bytes) -> str:
        if not isinstance(self._places.get(blob := git.blob_id(data)), tuple):
            disk.write_at(self._file.fileno(), data, self.size_bytes)
            self._places[blob] = self.size_bytes, len(data)
            self.size_bytes += len(data)
        return blob
