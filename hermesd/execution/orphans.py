"""Finds our children by a variable that they inherit, even when they have left their group or outlived a daemon."""

import contextlib
import os
import signal

MARKER = "HERMESD_STARTED_BY"


def kill_marked(prefix: str) -> None:
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.uids().real != os.getuid() or not process.environ().get(MARKER, "").startswith(prefix):
                continue
            # Its descendants and its group may have cleared their environment.
            for member in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.Error, OSError):
                    if member.pid == os.getpid():
                        continue
                    if os.getpgid(member.pid) == member.pid != os.getpgrp():
                        os.killpg(member.pid, signal.SIGKILL)
                    member.kill()
