"""Gets an answer from somewhere: retries, then other keys, then other models."""

import logging
import random
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import anyio
from msgspec import structs

from hermesd.core.config import Traits
from hermesd.core.entries import Answered, CallEnded, Image, Prompted
from hermesd.core.events import TextStreamed
from hermesd.providers import chat, messages, responses
from hermesd.providers.catalog import Catalog
from hermesd.providers.clients import Clients
from hermesd.providers.embedded import Embedded
from hermesd.providers.exchange import Completion, Overflow, ProviderError, Request
from hermesd.providers.presets import Quirk
from hermesd.providers.targets import Target

logger = logging.getLogger(__name__)

MAX_WAIT_S = 60
_MAX_WAIT_WITH_FALLBACK_S = 10
_ATTEMPTS = 5
_ATTEMPTS_WITH_FALLBACK = 3
_MAX_LESSONS = 4
_REST_S = 60
_KEY_REST_S = {401: 3600, 402: 3600, 403: 3600, 429: 60}
_STALE_REASONING = re.compile("signature|encrypted.content|bound to a different conversation")
_COMPLAINTS: dict[Quirk, str] = {
    "reasoning-required": "reasoning_content",
    "max-completion-tokens": "max_completion_tokens",
    "thought-signatures": "thought_signature",
    "no-tool-choice": "tool_choice",
}
_APIS = {"chat": chat, "responses": responses, "anthropic": messages, "bedrock": messages}


class Caller(Protocol):
    async def request(self, target: Target, traits: Traits, overflowed: bool) -> Request:
        """Build a request that suits this model. `overflowed` says that the last one was too long for it."""

    def stream(self, event: TextStreamed) -> None: ...

    def discard(self) -> bool:
        """Forget what has been streamed, and say whether there was any."""

    async def notify(self, text: str) -> None: ...


class Router:
    def __init__(self, home: Path, child_env: dict[str, str]) -> None:
        self.clients = Clients()
        self.catalog = Catalog(self.clients)
        self.embedded = Embedded(home, child_env)
        self._quirks: dict[tuple[str, str], frozenset[Quirk]] = {}  # that a model's refusals have shown
        self._resting: dict[tuple[str, str], tuple[float, ProviderError]] = {}  # keys, and models, that failed

    async def complete(self, chain: Sequence[Target], caller: Caller, attempts: int | None = None) -> Completion:
        failures = []
        for target, successor in zip(chain, [*chain[1:], None], strict=True):
            try:
                if successor and (resting := self._rest(target, target.name)):
                    raise resting[1]
                async with self.embedded.serving(target) as served:
                    tries = attempts or (_ATTEMPTS_WITH_FALLBACK if successor else _ATTEMPTS)
                    return await self._persist(served, caller, tries, last=successor is None)
            except ProviderError as error:
                caller.discard()
                failures.append(_explain(target, error))
                if successor:
                    if error.transient and not self._rest(target, target.name):
                        self._resting[target.provider.base_url, target.name] = time.monotonic() + _REST_S, error
                    await caller.notify(f"{failures[-1]} Using {successor.name} instead.")
        raise ProviderError(" ".join(failures))

    async def ask(self, target: Target, build: Callable[[Traits], Request], attempts: int = 1) -> Answered:
        """A side question that nobody watches."""
        return (await self.complete([target], _Unwatched(build), attempts)).answer

    async def close(self) -> None:
        await self.embedded.stop()
        await self.clients.close()

    async def _persist(self, target: Target, caller: Caller, attempts: int, *, last: bool) -> Completion:
        attempt = 0
        while True:
            attempt += 1
            try:
                return await self._rotate(target, caller, must_try=last or attempt > 1)
            except ProviderError as error:
                wait_s = error.retry_after_s
                if wait_s is None:
                    wait_s = min(0.25 * 2**attempt, 8) * random.uniform(0.8, 1.2)
                too_long = wait_s > (MAX_WAIT_S if last else _MAX_WAIT_WITH_FALLBACK_S)
                if not error.transient or attempt == attempts or too_long:
                    raise
                logger.info("Retrying %s in %.1f s: status %s", target.name, wait_s, error.status)
                if caller.discard():
                    await caller.notify(f"{_explain(target, error)} Starting that reply again.")
                elif wait_s > 3:
                    await caller.notify(f"{_explain(target, error)} Trying again in {wait_s:.0f} s.")
                await anyio.sleep(wait_s)

    async def _rotate(self, target: Target, caller: Caller, *, must_try: bool) -> Completion:
        rests = {key: rest for key in target.keys if (rest := self._rest(target, key))}
        keys = [key for key in target.keys if key not in rests]
        if not keys:
            soonest = min(rests, key=lambda key: rests[key][0])
            if not must_try:
                raise rests[soonest][1]
            keys = [soonest]  # The user may have mended it since, and there is nothing else to try.
        errors = []
        for key in keys:
            try:
                completion = await self._adapt(target, key, caller)
                self._resting.pop((target.provider.base_url, key), None)
                return completion
            except ProviderError as error:
                if error.status not in _KEY_REST_S:
                    raise
                rest_s = error.retry_after_s or _KEY_REST_S[error.status]
                self._resting[target.provider.base_url, key] = time.monotonic() + rest_s, error
                errors.append(error)
        raise min(errors, key=lambda error: (not error.transient, error.retry_after_s or 0))

    async def _adapt(self, target: Target, key: str, caller: Caller) -> Completion:
        """Call the model, and again each time that its refusal shows what it cannot take."""
        overflowed, plain, lessons = False, False, 0
        identity = target.provider.base_url, target.name
        while True:
            traits = await self.catalog.traits(target)
            if learned := self._quirks.get(identity):
                target = structs.replace(target, provider=structs.replace(target.provider, quirks=learned))
            request = await caller.request(target, traits, overflowed)
            if plain:
                history = [structs.replace(m, opaque=None) if isinstance(m, Answered) else m for m in request.messages]
                request = structs.replace(request, messages=history)
            try:
                api = _APIS[target.provider.api]
                done: Completion = await api.complete(self.clients, target, traits, key, request, caller.stream)
            except ProviderError as error:
                overflowed, lessons = isinstance(error, Overflow), lessons + 1
                if lessons > _MAX_LESSONS or error.status in _KEY_REST_S:
                    raise
                if lesson := _lesson(error, traits, request):
                    self.catalog.learn(target, lesson)
                elif quirks := _quirks_shown(error) - target.provider.quirks:
                    self._quirks[identity] = target.provider.quirks | quirks
                elif error.status == 400 and not plain and _STALE_REASONING.search(str(error)):
                    plain = True
                elif not overflowed:
                    raise
                caller.discard()
                continue
            usage = done.answer.usage and await self.catalog.priced(target, traits, done.answer.usage)
            answer = structs.replace(done.answer, model=target.name, api=target.provider.api, usage=usage)
            return Completion(answer, done.finish)

    def _rest(self, target: Target, what: str) -> tuple[float, ProviderError] | None:
        rest = self._resting.get((target.provider.base_url, what))
        return rest if rest and rest[0] > time.monotonic() else None


def _lesson(error: ProviderError, traits: Traits, request: Request) -> Traits | None:
    if isinstance(error, Overflow):
        smaller = error.window and error.window < (traits.context_window or 0)
        return Traits(context_window=error.window) if smaller else None
    if error.status is None:
        return None
    parts = [p for m in request.messages for p in (m.parts if isinstance(m, Prompted) else ())]
    images = any(isinstance(p, Image) for p in parts) or any(
        isinstance(m, CallEnded) and m.images for m in request.messages
    )
    if images and re.search(r"image|vision|multi-?modal", str(error), re.IGNORECASE):
        return Traits(vision=False)
    refuses_tools = re.search(r"does not support tools|enable-auto-tool-choice|requires --jinja", str(error))
    return Traits(tool_format="prompted") if refuses_tools and traits.tool_format != "prompted" else None


def _quirks_shown(error: ProviderError) -> set[Quirk]:
    return {quirk for quirk, field in _COMPLAINTS.items() if error.status == 400 and field in str(error)}


def _explain(target: Target, error: ProviderError) -> str:
    status = f" (HTTP {error.status})" if error.status and not isinstance(error, Overflow) else ""
    advice = " Check the key with `hermesd doctor`." if error.status in (401, 403) else ""
    return f"{target.name} failed{status}: {str(error).rstrip('.')}.{advice}"


class _Unwatched:
    def __init__(self, build: Callable[[Traits], Request]) -> None:
        self._build = build

    async def request(self, target: Target, traits: Traits, overflowed: bool) -> Request:
        return self._build(traits)

    def stream(self, event: TextStreamed) -> None:
        pass

    def discard(self) -> bool:
        return False

    async def notify(self, text: str) -> None:
        pass
