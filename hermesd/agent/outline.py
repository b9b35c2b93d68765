"""What the log itself knows of the messages that a summary replaces, so that no summariser can lose it."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from hermesd.agent.arguments import as_object
from hermesd.agent.history import History
from hermesd.agent.tool import shown
from hermesd.core.entries import Answered, CallEnded, Compacted, Decided, Delegated, Edited, Entry, Prompted
from hermesd.core.errors import HermesError
from hermesd.core.text import clip, one_line

_MAX_ITEM_CHARS, _MIN_ITEM_CHARS = 8000, 150
_HEADING_CHARS = 70  # with the line that counts what is left out


def of(history: History, plan: Compacted, limit_chars: int, *, summarised: bool) -> dict[str, tuple[str, ...]]:
    """Returns lines by heading, for all that the plan removes. It is made anew each time, so nothing fades."""
    entries = [x for position, x in history.branch() if position < plan.keep_from and position not in plan.pinned]
    folder, ended = Path(history.spec.cwd), [x for x in entries if isinstance(x, CallEnded)]
    read = [
        shown(folder, Path(place.path)) for x in ended if x.ok and x.view.kind == "read" for place in x.view.locations
    ]
    remarks = [one_line(x.text, 600) for x in entries if isinstance(x, Answered) and x.text.strip()]
    calls = [x.view.title + ("" if x.ok else " (failed)") for x in ended]
    started = (history.subagents[x.number] for x in entries if isinstance(x, Delegated))
    subagents = [f"{x.number} ({x.goal}) {x.ending or 'is running'}" for x in started]
    # With a weight each. What the user said gets the most room, since it cannot be looked up again.
    sections = {
        "[The user said]": (_said(entries), 12),
        "[The latest plan]": (_plan(entries), 5),
        "[Subagents that were in the background]": (subagents, 2),
        "[Files changed]": (_changed(entries, folder), 4),
        "[Files read]": (read[-20:], 1),
        "[Your last remark]": ([] if summarised else remarks[-1:], 2),
        "[Latest calls]": ([] if summarised else calls[-30:], 2),
    }
    waiting = {heading: (list(dict.fromkeys(items)), weight) for heading, (items, weight) in sections.items() if items}
    fitted = {}
    # The modest sections go first, and leave to the others the room that they do not need.
    for heading in sorted(waiting, key=lambda x: _size(waiting[x][0]) / waiting[x][1]):
        share = waiting[heading][1] / sum(weight for _, weight in waiting.values())
        fitted[heading] = _fitted(waiting.pop(heading)[0], int(share * limit_chars) - _HEADING_CHARS)
        limit_chars -= _size(fitted[heading]) + len(heading)
    return {heading: tuple(f"- {item}" for item in fitted[heading]) for heading in sections if heading in fitted}


def _said(entries: Sequence[Entry]) -> list[str]:
    """The prompts, and the reasons and answers that the user gave when asked."""
    said = []
    for entry in entries:
        if isinstance(entry, Prompted) and entry.text.strip():
            said.append(entry.text.strip())
        elif isinstance(entry, Decided) and entry.words:
            said.append(f"({'Rejecting' if entry.refused else 'On'} {one_line(entry.about, 100)!r}) {entry.words}")
    return list(dict.fromkeys(reversed(said)))[::-1]  # What was said twice counts where it was said last.


def _plan(entries: Sequence[Entry]) -> list[str]:
    taken = {x.call_id for x in entries if isinstance(x, CallEnded) and x.ok and x.view.kind == "switch_mode"}
    for call in reversed([call for x in entries if isinstance(x, Answered) for call in x.calls if call.id in taken]):
        with contextlib.suppress(HermesError, KeyError):
            given = as_object(call.arguments)
            return [str(as_object(given.get("arguments") or given)["plan"])]
    return []


def _changed(entries: Sequence[Entry], folder: Path) -> list[str]:
    """Names each file with what has become of it, the latest last."""
    ends: dict[str, tuple[str | None, str | None]] = {}
    for edit in (edit for entry in entries if isinstance(entry, Edited) for edit in entry.files):
        ends[edit.path] = ends.pop(edit.path, (edit.before,))[0], edit.after
    return [
        shown(folder, Path(path))
        + (" (changed back)" if before == after else " (new)" if not before else "" if after else " (deleted)")
        for path, (before, after) in ends.items()
    ]


def _size(items: Sequence[str]) -> int:
    return sum(len(item) + 3 for item in items)


def _fitted(items: list[str], room_chars: int) -> list[str]:
    """Shortens the long items alike. If that is not enough, it keeps the first and the last ones."""
    each = _MAX_ITEM_CHARS
    while _size(short := [clip(item, each) for item in items]) > room_chars and each > _MIN_ITEM_CHARS:
        each = each * 4 // 5
    kept: dict[int, str] = {}
    for number in sorted(range(len(short)), key=lambda n: min(2 * n, len(short) - 1 - n)):
        if (needed := len(short[number]) + 3) <= room_chars:
            room_chars -= needed
            kept[number] = short[number]
    left_out = [f"[{len(short) - len(kept):,} left out, for lack of room]"] * (len(kept) < len(short))
    return [*(kept[number] for number in sorted(kept)), *left_out]
