"""Finds our children by a variable that they inherit, even when they have left their group or outlived a daemon."""

import contextlib
import os
import signal

MARKER = "HERMESD_STARTED_BY"
_MAX_SWEEPS = 3


def kill_marked(prefix: str) -> None:
    if not prefix:
        raise ValueError("An empty marker would match every process.")
    for _ in range(_MAX_SWEEPS):  # One may fork while the list is being read.
        if not _sweep(prefix):
            return


def _sweep(prefix: str) -> bool:
    import psutil

    found = False
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if not process.environ().get(MARKER, "").startswith(prefix) or process.uids().real != os.getuid():
                continue
            found = True
            # Its descendants and its group may have cleared their environment.
            for member in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.Error, OSError):
                    if member.pid == os.getpid():
                        continue
                    if os.getpgid(member.pid) == member.pid != os.getpgrp():
                        os.killpg(member.pid, signal.SIGKILL)
                    member.kill()
    return found
