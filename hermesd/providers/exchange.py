"""One call to a model, in terms that every API shares."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from hermesd.core.config import Effort
from hermesd.core.entries import Answered, Image, Message, Part, Resource, Text, ToolCall
from hermesd.core.errors import HermesError
from hermesd.core.events import TextStreamed
from hermesd.core.text import parse_json
from hermesd.providers.targets import Target

Json = dict[str, Any]
Emit = Callable[[TextStreamed], None]
Finish = Literal["stop", "length", "refusal"]

_OBJECT = msgspec.json.Decoder(dict[str, Any])
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|prompt is too long|input is too long|prompt too long|n_ctx"
    r"|exceeds? the (maximum|model's) .{0,30}(tokens|length)|exceeded model token limit|request_too_large"
    r"|maximum model length|prompt exceeds max length|tokens to keep from the initial prompt",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"n_ctx\W+(\d{3,})|context (?:length|size|window) (?:is|of)(?: only)? (\d{3,})|> (\d{3,}) maximum"
    r"|context size \((\d{3,})|allowed \((\d{3,})|token limit: (\d{3,})|model length of (\d{3,})"
)


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    effort: Effort = "default"
    forbid_calls: bool = False  # the tools stay listed, for the cache's sake
    max_output_tokens: int | None = None
    cache_key: str | None = None


class Completion(Struct, frozen=True):
    answer: Answered
    finish: Finish


class ProviderError(HermesError):
    def __init__(self, message: str, status: int | None = None, retry_after_s: float | None = None) -> None:
        """No status means that the connection failed, stalled or ended early."""
        super().__init__(message)
        self.status = status
        self.retry_after_s = retry_after_s

    @property
    def transient(self) -> bool:
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500


class Overflow(ProviderError):
    """The request does not fit the model's context window."""

    window: int | None = None


def failure(body: object, status: int | None, retry_after_s: float | None = None) -> ProviderError:
    """An error from a reply's body, or from an error event in a stream."""
    inner = body[0] if isinstance(body, list) and body else body
    while isinstance(inner, dict) and isinstance(inner.get("error"), dict | str):
        inner = inner["error"]
    message = str(inner.get("message") or inner.get("detail") or inner if isinstance(inner, dict) else inner)[:1000]
    whole = str(body)[:4000]
    if status is None and isinstance(inner, dict):
        code = inner.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else None
        if re.search("invalid_request|invalid_prompt|validationException", whole):
            status = status or 400
    if status == 413 or (status != 429 and _OVERFLOW.search(whole)):
        overflow = Overflow(message, 400)
        if limit := _LIMIT.search(whole):
            overflow.window = int(next(filter(None, limit.groups())))
        return overflow
    return ProviderError(message, 402 if "insufficient_quota" in whole else status, retry_after_s)


def cut_short() -> ProviderError:
    return ProviderError("the reply ended before it was complete")


def own_opaque(answer: Answered, target: Target) -> Any:
    """Opaque blocks go back only to the model that made them."""
    return answer.opaque if (answer.model, answer.api) == (target.name, target.provider.api) else None


def part_text(part: Text | Resource) -> str:
    if isinstance(part, Text):
        return part.text
    if part.text is None:
        return f"[The user refers to {part.uri}]"
    return f'<attachment uri="{part.uri}">\n{part.text}\n</attachment>'


def content_blocks(parts: Sequence[Part], text_type: str, image: Callable[[Image], Json]) -> list[Json]:
    blocks = [image(p) if isinstance(p, Image) else {"type": text_type, "text": part_text(p)} for p in parts]
    return [block for block in blocks if block.get("text", "image").strip()]


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def sendable(call: ToolCall) -> str:
    """Servers refuse a history with broken arguments, so those go back mended or wrapped."""
    try:
        _OBJECT.decode(call.arguments)
        return call.arguments
    except (msgspec.DecodeError, RecursionError):
        pass
    try:
        arguments = parse_json(call.arguments)
    except ValueError:
        arguments = None
    mended = arguments if isinstance(arguments, dict) else {"unparsable_arguments": call.arguments[:200]}
    return msgspec.json.encode(mended).decode()


def replayed(blocks: Sequence[Json], calls: Sequence[Json]) -> list[Json]:
    """A past answer's blocks, with its calls in the places kept for them and any others at the end."""
    rest = iter(calls)
    filled = [next(rest, None) if block.keys() == {"type"} else block for block in blocks]
    return [*filter(None, filled), *rest]
