"""Sorts streamed text into thought, answer and written-out tool calls, holding back only what could be a marker."""

import re
from collections.abc import Callable, Sequence

from hermesd.core.config import ToolFormat
from hermesd.core.entries import ToolCall
from hermesd.core.events import TextStreamed
from hermesd.core.text import scrub
from hermesd.providers import text_calls
from hermesd.providers.exchange import Emit, ToolSpec

_THINK, _END_THINK = "<think>", "</think>"
_BARE_STARTS = ('{"name"', '{"arguments"', '{"parameters"', '{"type":"function"', '[{"name"')
_DECIDE_WITHIN_CHARS = 80


class TextStream:
    def __init__(self, tool_format: ToolFormat | None, tools: Sequence[ToolSpec], emit: Emit) -> None:
        self._dialect = text_calls.DIALECTS.get(tool_format or "native") if tools else None
        self._tools = {tool.name: tool for tool in tools}
        self._bare_starts = (*_BARE_STARTS, *(f"[{name}(" for name in self._tools if tool_format == "llama"))
        self._emit = emit
        self._text: list[str] = []
        self._thought: list[str] = []
        self._held = ""
        self._half = ""  # the first half of a surrogate pair
        self._opener = ""
        self._state: Callable[[], bool] = self._at_start  # each returns whether to go on with what is held

    def feed(self, piece: str) -> None:
        if self._half or not piece.isascii():
            piece = self._half + piece
            self._half = piece[-1] if "\ud800" <= piece[-1] <= "\udbff" else ""
            piece = scrub(piece.removesuffix(self._half))
        self._held += piece
        while self._held and self._state():
            pass

    def finish(self, *, run_calls: bool) -> tuple[str, str, list[ToolCall]]:
        """The answer, the thought, and the calls that ended the answer."""
        calls: list[ToolCall] = []
        while self._held and self._dialect and run_calls and self._state in (self._in_call, self._in_bare):
            read = text_calls.read_bare if self._state == self._in_bare else self._dialect.read
            if calls := text_calls.parse(read, self._held, self._tools):
                self._held = ""
            else:
                self._abandon_call()
                self.feed("")
        self._release(len(self._held), thought=self._state == self._in_thought)
        return "".join(self._text), "".join(self._thought), calls

    def _at_start(self) -> bool:
        start = self._held.lstrip()
        if start.startswith(_THINK):
            self._held, self._state = start[len(_THINK) :], self._in_thought
            return True
        squeezed = "".join(start[:200].split())
        bare = self._bare_starts if self._dialect else ()
        if _THINK.startswith(start) or any(form.startswith(squeezed) for form in bare):
            return False
        if self._thought:
            self._held = start
        self._state = self._in_bare if bare and squeezed.startswith(bare) else self._in_text
        return True

    def _in_thought(self) -> bool:
        if (end := self._held.find(_END_THINK)) < 0:
            self._release(len(self._held) - _partial(self._held, (_END_THINK,)), thought=True)
            return False
        self._release(end, thought=True)
        self._held, self._state = self._held[len(_END_THINK) :], self._at_start
        return True

    def _in_text(self) -> bool:
        openers = self._dialect.openers if self._dialect else ()
        found = [(position, opener) for opener in openers if (position := self._held.find(opener)) >= 0]
        if not found:
            self._release(len(self._held) - _partial(self._held, openers))
            return False
        position, self._opener = min(found)
        self._release(position)
        self._state = self._in_call
        if _is_quoting("".join(self._text)):
            self._abandon_call()
        return True

    def _in_call(self) -> bool:
        after = self._held[len(self._opener) : len(self._opener) + _DECIDE_WITHIN_CHARS]
        undecided = len(after) < _DECIDE_WITHIN_CHARS and len(after.split()) < 3
        if undecided or (self._dialect and re.match(self._dialect.begins, after)):
            return False
        self._abandon_call()
        return True

    def _in_bare(self) -> bool:
        return False

    def _abandon_call(self) -> None:
        self._release(max(len(self._opener), 1))
        self._state = self._in_text

    def _release(self, length: int, *, thought: bool = False) -> None:
        text, self._held = self._held[:length], self._held[length:]
        if text:
            (self._thought if thought else self._text).append(text)
            self._emit(TextStreamed(text, thought))


def _partial(text: str, markers: Sequence[str]) -> int:
    """How many characters at the end could be the start of a marker."""
    return max((n for marker in markers for n in range(1, len(marker)) if text.endswith(marker[:n])), default=0)


def _is_quoting(before: str) -> bool:
    """Whether what follows this text is inside a code block, a code span, a block quote or quotation marks."""
    *lines, last = before.split("\n")
    fence = ""
    for line in lines:
        if mark := re.match(r"\s*(?:[-*] |\d+\. )?(`{3,}|~{3,})(.*)", line):
            if not fence and "`" not in mark[2]:
                fence = mark[1]
            elif mark[1].startswith(fence) and not mark[2].strip():
                fence = ""
    paragraph = re.split(r"\n\s*\n|```+\s*\n", before)[-1]
    in_span = len(re.findall("`+", paragraph)) % 2 == 1
    in_quotes = last.count('"') % 2 == 1 or last.count("“") > last.count("”") or last.endswith("'")
    return bool(fence) or in_span or in_quotes or last.lstrip().startswith(">") or last.startswith(("    ", "\t"))
