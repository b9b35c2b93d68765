"""Entry points of other packages. docs/plugins.md says what each kind must be."""

import logging
from functools import cache
from importlib import metadata
from typing import Any, Literal

from hermesd.core.text import one_line

logger = logging.getLogger(__name__)

Kind = Literal["tools", "providers", "memory", "compactors"]

# Why each plugin that failed to load did so, for the user.
faults: list[str] = []


@cache
def load(kind: Kind) -> dict[str, Any]:
    """By name. Blocking at the first call."""
    loaded = {}
    for point in _entry_points().select(group=f"hermesd.{kind}"):
        try:
            loaded[point.name] = point.load()
        except (Exception, SystemExit) as error:
            refuse(kind, point.name, error)
    return loaded


def refuse(kind: Kind, name: str, error: BaseException) -> None:
    faults.append(f"The plugin {name} (hermesd.{kind}) was not loaded: {described(error)}")
    logger.warning("%s", faults[-1])


def described(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 300)


@cache
def _entry_points() -> metadata.EntryPoints:
    """Only the packages that name us are parsed, since every start pays for this."""
    ours = (d for d in metadata.distributions() if "[hermesd." in (d.read_text("entry_points.txt") or ""))
    return metadata.EntryPoints(point for distribution in ours for point in distribution.entry_points)
