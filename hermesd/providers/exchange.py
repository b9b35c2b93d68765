"""One call to a model, in terms that every API shares."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import msgspec

from hermesd.core.config import Effort
from hermesd.core.entries import Answered, CallEnded, Image, Message, Part, Prompted, Resource, Text, ToolCall
from hermesd.core.errors import HermesError
from hermesd.core.frontend import TextStreamed
from hermesd.core.pieces import LongString
from hermesd.core.text import Json, parse_json, scrub
from hermesd.providers.targets import Target

Emit = Callable[[TextStreamed], None]
Finish = Literal["stop", "length", "refusal"]

MAX_DEPTH = 64  # of a call's arguments
_OBJECT = msgspec.json.Decoder(dict[str, Any])
_OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|prompt is too long|input is too long|prompt too long|n_ctx"
    r"|exceeds? the (maximum|model's) .{0,30}(tokens|length)|exceeded model token limit|request_too_large"
    r"|maximum model length|prompt exceeds max length|tokens to keep from the initial prompt",
    re.IGNORECASE,
)
_LIMIT = re.compile(
    r"n_ctx\W+(\d{3,})|context (?:length|size|window) (?:is|of)(?: only)? (\d{3,})|> (\d{3,}) maximum"
    r"|context size \((\d{3,})|allowed \((\d{3,})|token limit: (\d{3,})|model length of (\d{3,})"
    r"|context limit: \d+ \+ \d+ > (\d{3,})"
)
# Providers that give these a status of 400 or 429 still mean that the key is no good.
_KEY_FAULTS = {
    402: re.compile("insufficient_quota|credit balance is too low|insufficient balance", re.IGNORECASE),
    401: re.compile("API key not valid|valid API key|API_KEY_INVALID"),
}


class ToolSpec(msgspec.Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class Request(msgspec.Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    effort: Effort = "default"
    forbid_calls: bool = False  # the tools stay listed, for the cache's sake
    max_output_tokens: int | None = None
    cache_key: str | None = None


class Completion(msgspec.Struct, frozen=True):
    answer: Answered
    finish: Finish


class ProviderError(HermesError):
    said = ""  # the provider's own words, if it gave any
    window: int | None = None  # the context window, if an Overflow names it

    def __init__(self, message: str, status: int | None = None, retry_after_s: float | None = None) -> None:
        """Takes the HTTP status. None means that the connection failed, stalled or ended early."""
        super().__init__(message)
        self.status = status
        self.retry_after_s = retry_after_s

    @property
    def transient(self) -> bool:
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500


class Stalled(ProviderError):
    pass


class Overflow(ProviderError):
    """The request does not fit the model's context window."""


def failure(body: object, status: int | None, retry_after_s: float | None = None) -> ProviderError:
    """An error from a reply's body, or from an error event in a stream."""
    inner = body[0] if isinstance(body, list) and body else body
    while isinstance(inner, dict) and isinstance(inner.get("error"), dict | str):
        inner = inner["error"]
    said = inner.get("message") or inner.get("detail") or inner if isinstance(inner, dict) else inner
    message = scrub(str(said or "no reason was given")[:1000])
    whole = str(body)[:4000]
    if status is None and isinstance(inner, dict):
        code = inner.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else None
        if re.search("invalid_request|invalid_prompt|validationException", whole):
            status = status or 400
    if status == 413 or (status != 429 and _OVERFLOW.search(whole)):
        error: ProviderError = Overflow(message, 400)
        if limit := _LIMIT.search(whole):
            error.window = int(next(filter(None, limit.groups())))
    else:
        status = next((code for code, pattern in _KEY_FAULTS.items() if pattern.search(whole)), status)
        error = ProviderError(message, status, retry_after_s)
    error.said = message
    return error


def cut_short() -> ProviderError:
    return ProviderError("the reply ended before it was complete")


def own_opaque(answer: Answered, target: Target) -> Any:
    """An answer's opaque blocks, if this model made them. No other may get them back."""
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


def data_url(image: Image) -> LongString:
    return LongString(f"data:{image.media_type};base64,", image.data)


def sendable(call: ToolCall) -> str:
    """A call's arguments as valid JSON, mended or wrapped if need be, since servers refuse broken ones."""
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        _OBJECT.decode(call.arguments)
        return call.arguments
    with contextlib.suppress(ValueError):
        if isinstance(arguments := parse_json(call.arguments), dict) and not is_too_deep(arguments):
            return msgspec.json.encode(arguments).decode()
    return msgspec.json.encode(_wrapped(call)).decode()


def sendable_object(call: ToolCall) -> Json:
    arguments: Json = parse_json(sendable(call))
    return _wrapped(call) if is_too_deep(arguments) else arguments


def _wrapped(call: ToolCall) -> Json:
    return {"unparsable_arguments": call.arguments[:200]}


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [x for group in members for x in group if isinstance(x, dict | list | tuple)]):
            return False
    return True


def safe_name(name: str) -> str:
    """A tool's name or a call's id, in the characters that every API accepts. A model may invent any."""
    if len(name) <= 64 and name.isascii() and name.isidentifier():
        return name
    return re.sub(r"[^\w-]", "_", name[-64:], flags=re.ASCII) or "unnamed"


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Makes user and model take turns, for chat templates that refuse anything else."""
    result: list[Message] = []
    for message in messages:
        last = result[-1] if result else None
        if isinstance(message, Prompted) and isinstance(last, Prompted):
            result[-1] = Prompted((*last.parts, *message.parts))
        elif isinstance(message, Prompted) and isinstance(last, CallEnded):
            result += Answered("I have the results."), message
        else:
            result.append(message)
    return result


def replayed(blocks: Sequence[Json], calls: Iterable[Json]) -> list[Json]:
    """A past answer's blocks, with its calls in the places kept for them and any others at the end."""
    rest = iter(calls)
    filled = [next(rest, None) if block.keys() == {"type"} else block for block in blocks]
    return [*filter(None, filled), *rest]
