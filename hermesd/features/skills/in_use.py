"""Carries the skills that a conversation has loaded over a compaction."""

import re
from collections.abc import Callable, Iterator

from hermesd.agent import History
from hermesd.core.entries import CallEnded, Compacted, Entry, Prompted, Resource
from hermesd.knowledge.skills import FILE

_MAX_NAMED = 20
_SKILL_FILE = re.compile(rf"(?<![^\s\"'=<])[^\s\"'=<]*{re.escape(FILE)}")


def carried(history: History, plan: Compacted, fits: Callable[[str], bool]) -> str:
    """A note on the skills whose text the plan removes. It holds the latest texts that fit, and names the others."""
    latest: dict[str, str | None] = {}  # by name or path; None where the text stays in its place
    for position, entry in history.branch():
        limit = plan.trim_before if isinstance(entry, CallEnded) else plan.keep_from
        for name, text in _loaded(entry):
            latest.pop(name, None)
            latest[name] = text if position < limit and position not in plan.pinned else None
    kept, named = "", []
    for name, whole in reversed(latest.items()):
        if whole and fits(f"{whole}\n{kept}"):
            kept = f"{whole}\n{kept}"
        elif whole is not None:
            named.append(name)
    again = (
        f"These skills are no longer in your context: {', '.join(named[:_MAX_NAMED])}. Before you go on with one, "
        "load it again with skill_view, or read its file."
    )
    return (f"You loaded these skills earlier. They still apply:\n{kept}" if kept else "") + (again if named else "")


def _loaded(entry: Entry) -> Iterator[tuple[str, str]]:
    """The skills that an entry brought, each with its text. That is empty where the entry may hold only part of it."""
    if isinstance(entry, Prompted):
        for part in entry.parts:
            if isinstance(part, Resource) and (part.uri.startswith("skill:") or part.uri.endswith(f"/{FILE}")):
                yield part.uri.removeprefix("skill:"), part.text or ""
    elif isinstance(entry, CallEnded) and entry.skill:
        yield entry.skill, entry.text
    elif isinstance(entry, CallEnded) and entry.ok and entry.view.kind in ("read", "execute"):
        paths = [place.path for place in entry.view.locations if place.path.endswith(f"/{FILE}")]
        yield from ((path, "") for path in (*paths, *_SKILL_FILE.findall(entry.view.command or "")))
