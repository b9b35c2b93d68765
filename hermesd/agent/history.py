"""A session's log in memory, and the state that follows from it."""

from bisect import bisect_left
from collections.abc import Iterator

from hermesd.core.config import Effort, Mode
from hermesd.core.entries import (
    Answered,
    Began,
    CallEnded,
    Compacted,
    Configured,
    Described,
    Entry,
    Isolated,
    Noted,
    Planned,
    Prompted,
    Reflected,
    Rewound,
    Spent,
    Todo,
    ToolCall,
    Usage,
)


class History:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.active: list[int] = []  # the positions that no rewind has left behind
        self.system: str | None = None
        self.mode: Mode = "ask"
        self.prompted_mode: Mode = "ask"  # the mode at the last prompt
        self.model: str | None = None
        self.effort: Effort | None = None
        self.tools: dict[str, bool] = {}  # the session's own switches, the latest last
        self.worktree: str | None = None
        self.began = Began("")  # what the system prompt holds
        self.has_memories = False
        self.reflected_to = 0
        self.prompted_at = 0  # the position of the prompt that began the last turn
        self.todos: tuple[Todo, ...] = ()
        self.compaction = Compacted()
        self.compacted_at = 0
        self.seen: dict[str, str] = {}
        self.descriptions: dict[str, str] = {}
        self.call_ids: set[str] = set()
        self.open_calls: dict[str, ToolCall] = {}
        self.spent = Usage()
        self.unpriced_calls = 0

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        match entry:
            case Began():
                self.system, self.began = entry.system, entry
                self.has_memories |= bool(entry.memories)
            case Noted():
                self.has_memories |= bool(entry.recalled)
            case Prompted(joined=False):
                self.prompted_mode, self.prompted_at = self.mode, len(self.entries) - 1
            case Isolated():
                self.worktree = entry.worktree
            case Reflected():
                self.reflected_to = entry.to
            case Answered():
                self.call_ids.update(call.id for call in entry.calls)
                self.open_calls = {call.id: call for call in entry.calls}
            case CallEnded():
                self.open_calls.pop(entry.call_id, None)
            case Configured():
                self.mode = entry.mode or self.mode
                self.model = entry.model or self.model
                self.effort = entry.effort or self.effort
                if entry.tools:
                    self.tools = {name: on for name, on in self.tools.items() if name not in entry.tools} | entry.tools
            case Described():
                self.descriptions[entry.digest] = entry.text
        if isinstance(entry, Answered | Spent) and entry.usage:
            self._count(entry.usage)
        if isinstance(entry, Rewound):
            self._rewind(entry.to)
        else:
            self._follow(len(self.entries) - 1)

    def branch(self, start: int = 0) -> Iterator[tuple[int, Entry]]:
        """The conversation as it now stands, with positions."""
        return ((position, self.entries[position]) for position in self.active[bisect_left(self.active, start) :])

    def prompts(self) -> list[tuple[int, Prompted]]:
        return [(position, entry) for position, entry in self.branch() if isinstance(entry, Prompted)]

    def _follow(self, position: int) -> None:
        """Update what a rewind can take back."""
        self.active.append(position)
        match entry := self.entries[position]:
            case Planned():
                self.todos = entry.todos
            case Compacted():
                self.compaction, self.compacted_at = entry, position
            case Prompted() | CallEnded():
                self.seen.update(entry.seen)

    def _rewind(self, to: int) -> None:
        kept = self.active[: bisect_left(self.active, to)]
        self.active, self.todos, self.compaction, self.compacted_at = [], (), Compacted(), 0
        self.seen.clear()
        for position in kept:
            self._follow(position)

    def _count(self, usage: Usage) -> None:
        total = self.spent
        self.unpriced_calls += usage.cost_usd is None
        self.spent = Usage(
            total.input_tokens + usage.input_tokens,
            total.output_tokens + usage.output_tokens,
            total.cache_read_tokens + usage.cache_read_tokens,
            total.cache_write_tokens + usage.cache_write_tokens,
            total.cost_usd if usage.cost_usd is None else (total.cost_usd or 0) + usage.cost_usd,
        )
