"""glibc keeps the memory that a burst of work has freed, until it is asked to give it back."""

import contextlib
import time

from anyio import to_thread

_AFTER_CPU_S = 0.5


class Trimmer:
    def __init__(self) -> None:
        self._cpu_s, self._sessions = time.process_time(), 0

    async def tick(self, sessions: int) -> None:
        """Call it while no turn runs, with the number of live sessions."""
        fewer, self._sessions = sessions < self._sessions, sessions
        if fewer or time.process_time() - self._cpu_s > _AFTER_CPU_S:
            await to_thread.run_sync(_trim)
            self._cpu_s = time.process_time()


def _trim() -> None:
    with contextlib.suppress(ImportError, AttributeError, OSError):  # Other C libraries have no such call.
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
