"""Which tools are on. A name is a tool, a built-in toolset, or a set from config, which may hold any of these."""

import os
from collections.abc import Iterable, Mapping, Sequence

from hermesd.agent.tool import Listing
from hermesd.core.config import ToolsConfig
from hermesd.core.errors import InvalidInput

_EVERY = "all"


def switches(config: ToolsConfig, folders: Iterable[str], chosen: Mapping[str, bool]) -> list[tuple[str, bool]]:
    """Lists what is switched on or off: by the config, the project, then the session. Later ones win."""
    here = set(folders)
    own = [found for folder, found in config.projects.items() if os.path.realpath(os.path.expanduser(folder)) in here]
    configured = [
        (name, on) for x in (config, *own) for on in (False, True) for name in (x.enabled if on else x.disabled)
    ]
    return [*configured, *chosen.items()]


def select(listings: Sequence[Listing], config: ToolsConfig, settings: Iterable[tuple[str, bool]]) -> list[Listing]:
    off: set[str] = set()
    for name, on in settings:
        named = {listing.spec.name for listing in members(name, listings, config)}
        off = off - named if on else off | named
    return [listing for listing in listings if listing.spec.name not in off]


def members(name: str, listings: Sequence[Listing], config: ToolsConfig) -> list[Listing]:
    names, waiting = set(), [name]
    while waiting:
        if (current := waiting.pop()) not in names:
            names.add(current)
            waiting += config.sets.get(current, ())
    # The tool that finds the others is in no set, and stays.
    return [x for x in listings if x.toolset and names & {_EVERY, x.spec.name, x.toolset, x.toolset.partition("-")[0]}]


def check(names: Iterable[str], listings: Sequence[Listing], config: ToolsConfig, late: Sequence[str]) -> None:
    """Raises for an unknown name. Names that start with a `late` toolset's pass, since its tools are yet to come."""
    sets = {_EVERY, "plugins", *late, *config.sets, *(listing.toolset for listing in listings if listing.toolset)}
    known = sets | {listing.spec.name for listing in listings if listing.toolset}
    for name in names:
        if name not in known and name.replace("_", "-").partition("-")[0] not in late:
            raise InvalidInput(f"There is no tool or toolset {name!r}. The toolsets are: {', '.join(sorted(sets))}.")
