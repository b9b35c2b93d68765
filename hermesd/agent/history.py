"""A session's log in memory, and the state that follows from it."""

from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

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
    Planned,
    Prompted,
    Rewound,
    Spec,
    Spent,
    Todo,
    ToolCall,
    Usage,
)


class History:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.active: list[int] = []  # the positions that no rewind has left behind
        self.spec = Spec("")
        self.mode: Mode = "ask"
        self.prompted_mode: Mode = "ask"  # the mode at the last prompt
        self.model: str | None = None
        self.effort: Effort | None = None
        self.tools: dict[str, bool] = {}  # the session's own switches, the latest last
        self.worktree: str | None = None
        self.began = Began("")  # the system prompt, which is empty until the first prompt
        self.prompted_at = 0  # the position of the prompt that began the last turn
        self.todos: tuple[Todo, ...] = ()
        self.compaction = Compacted()
        self.compacted_at = 0
        self.seen: dict[str, str] = {}
        self.visited_folders: set[Path] = set()  # those whose instructions need no second look
        self.descriptions: dict[str, str] = {}
        self.call_ids: set[str] = set()
        self.open_calls: dict[str, ToolCall] = {}
        self.spent = Usage()
        self.unpriced_calls = 0

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        match entry:
            case Spec():
                self.spec, self.worktree = entry, entry.worktree or self.worktree
                self._configure(entry.settings)
            case Configured():
                self._configure(entry)
            case Began():
                self.began = entry
            case Prompted(joined=False):
                self.prompted_mode, self.prompted_at = self.mode, len(self.entries) - 1
            case Isolated():
                self.worktree = entry.worktree
            case Answered():
                self.call_ids.update(call.id for call in entry.calls)
                self.open_calls = {call.id: call for call in entry.calls}
            case CallEnded():
                self.open_calls.pop(entry.call_id, None)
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

    def in_context(self) -> Iterator[tuple[int, Entry]]:
        """The part of the conversation that no summary has replaced."""
        return self.branch(self.compaction.keep_from)

    def prompts(self) -> list[tuple[int, Prompted]]:
        return [(position, entry) for position, entry in self.branch() if isinstance(entry, Prompted)]

    def _configure(self, entry: Configured) -> None:
        self.mode = entry.mode or self.mode
        self.model = entry.model or self.model
        self.effort = entry.effort or self.effort
        if entry.tools:
            self.tools = {name: on for name, on in self.tools.items() if name not in entry.tools} | entry.tools

    def _follow(self, position: int) -> None:
        """Updates the state that a rewind can take back."""
        self.active.append(position)
        match entry := self.entries[position]:
            case Planned():
                self.todos = entry.todos
            case Compacted():
                if entry.keep_from > self.compaction.keep_from:
                    self.visited_folders.clear()  # Their instructions may have gone, and come again when needed.
                self.compaction, self.compacted_at = entry, position
            case Prompted() | CallEnded():
                self.seen.update(entry.seen)

    def _rewind(self, to: int) -> None:
        kept = self.active[: bisect_left(self.active, to)]
        self.active, self.todos, self.compaction, self.compacted_at = [], (), Compacted(), 0
        self.seen.clear()
        self.visited_folders.clear()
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
