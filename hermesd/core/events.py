"""What frontends are told: every committed entry, and these passing events, which are never stored."""

from typing import Literal

from msgspec import Struct

from hermesd.core.entries import CallView, Entry

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"]


class TextStreamed(Struct, frozen=True):
    text: str
    thought: bool = False


class CallStarted(Struct, frozen=True):
    call_id: str
    view: CallView


class CallAllowed(Struct, frozen=True):
    call_id: str


class OutputStreamed(Struct, frozen=True):
    call_id: str
    text: str


class TitleChanged(Struct, frozen=True):
    title: str


class UsageChanged(Struct, frozen=True):
    used_tokens: int
    window_tokens: int
    cost_usd: float | None


class TurnChanged(Struct, frozen=True):
    running: bool


class CommandsChanged(Struct, frozen=True):
    pass


CallEvent = CallStarted | CallAllowed | OutputStreamed
Event = Entry | TextStreamed | CallEvent | TitleChanged | UsageChanged | TurnChanged | CommandsChanged
