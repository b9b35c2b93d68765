"""Finds out which commands failed before a pipe, without changing what the command line does.

`set -o pipefail` would change what `&&` and `if` do, and would fail `yes | head`. So each side of a pipe is instead
wrapped in a subshell that reports its end among the output, which every environment carries.
"""

import re
import secrets
import signal
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

OPENING = "exec 8>&1; "  # No redirect of the command's own then hides a report.
_TOKEN = secrets.token_hex(4)
_MARK = f"\x1d{_TOKEN}:".encode()
_REPORT = re.compile(re.escape(_MARK) + rb"([rw])(\d{1,6}):(\d{1,3})\n")
_LONGEST = len(_MARK) + 12
_MAX_NAMED = 3


class Pipe(Struct, frozen=True):
    writer: str  # the command before it
    answers: tuple[int, ...]  # the exit codes with which that only says "no", as grep does
    decisive: bool  # a failure there, without the pipe, would have been the whole command's


def wrapping(number: int, *, reader: bool) -> tuple[str, str]:
    """What to put before and after one side of a pipe."""
    return f"( trap 'printf \"\\035{_TOKEN}:{'r' if reader else 'w'}{number}:%s\\n\" $? >&8' EXIT; ", " )"


class Reports:
    """Takes the reports out of one command's output."""

    def __init__(self) -> None:
        self.pipes: Sequence[Pipe] = ()
        self._ends: Counter[tuple[bytes, int]] = Counter()  # A loop makes a pipe end many times.
        self._failures: dict[int, tuple[int, bool]] = {}  # by pipe, the exit code and whether the reader left first
        self._held = b""

    def removed(self, data: bytes) -> bytes:
        """Returns the rest of the data. What may be the start of a report is held back, until empty data comes."""
        rest, self._held = _REPORT.sub(self._note, self._held + data), b""
        cut = rest.rfind(_MARK[:1], -_LONGEST)
        if data and cut >= 0 and _MARK.startswith(rest[cut : cut + len(_MARK)]):
            rest, self._held = rest[:cut], rest[cut:]
        return rest

    def verdict(self) -> tuple[int, str]:
        """The exit code of a failure that decides the whole command, or 0, and sentences about all failures."""
        decided, sentences = 0, []
        for number, (code, cut_off) in sorted(self._failures.items()):
            if number < len(self.pipes) and code not in (pipe := self.pipes[number]).answers:
                decided = decided or code * (pipe.decisive and not cut_off)
                why = ", perhaps only since the next command had stopped reading" * cut_off
                sentences.append(f" `{pipe.writer}` exited with {code} before a pipe{why}.")
        more = f" So did {len(sentences) - _MAX_NAMED} more." if sentences[_MAX_NAMED:] else ""
        return decided, "".join(sentences[:_MAX_NAMED]) + more

    def _note(self, report: re.Match[bytes]) -> bytes:
        side, number, code = report[1], int(report[2]), int(report[3])
        self._ends[side, number] += 1
        if side == b"w" and code not in (0, 128 + signal.SIGPIPE):
            self._failures[number] = code, self._ends[b"r", number] >= self._ends[side, number]
        return b""
