"""Tells an answer from a key or a click that was meant for something else."""

import time

# Longer than a double click, than the delay before a held key repeats, and than it takes to notice a question.
PAUSE_S = 0.7


class Pause:
    """The quiet moment that has to follow a question before input can answer it."""

    def __init__(self) -> None:
        self._ends_at = 0.0

    @property
    def over(self) -> bool:
        return time.monotonic() >= self._ends_at

    def restart(self) -> None:
        self._ends_at = time.monotonic() + PAUSE_S

    def admits_input(self) -> bool:
        """Says whether input counts. Early input restarts the pause, so that a held key never gets through."""
        if not (over := self.over):
            self.restart()
        return over
