"""Diagnostics, and which of them an edit adds."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

_MAX_SHOWN = 15


class Problem(Struct, frozen=True):
    line: int  # from 1
    message: str
    source: str
    severity: Literal["error", "warning"] = "error"
    text: str = ""  # the line that it is on

    @property
    def gist(self) -> str:
        """The message without the line numbers that it cites."""
        return re.sub(r"(?:\bline |(?<=\w):)\d+", "", self.message)

    def __str__(self) -> str:
        return f"line {self.line}: {self.severity}: {self.message} ({self.source})"


class Report(Struct, frozen=True):
    """One checker's verdict on one file."""

    checker: str
    added: tuple[Problem, ...] = ()
    unknown: str | None = None  # why there is no verdict


def added(before: Sequence[Problem], after: Sequence[Problem]) -> tuple[Problem, ...]:
    """The problems that are new. Lines move, so an old one is known by its message, and if possible its line's text."""
    exact = Counter((problem.gist, problem.text) for problem in before)
    rest = []
    for problem in after:
        if exact[problem.gist, problem.text]:
            exact[problem.gist, problem.text] -= 1
        else:
            rest.append(problem)
    loose = Counter(gist for gist, _ in exact.elements())
    new = []
    for problem in rest:
        loose[problem.gist] -= 1
        if loose[problem.gist] < 0:
            new.append(problem)
    return tuple(new)


def listing(problems: Sequence[Problem]) -> str:
    more = [f"- and {len(problems) - _MAX_SHOWN} more"] if len(problems) > _MAX_SHOWN else []
    return "\n".join([*(f"- {problem}" for problem in problems[:_MAX_SHOWN]), *more])
