"""What is known of each model. Config comes first, then the server's own word, then genai-prices."""

import contextlib
import time
from typing import Any

from anyio import to_thread
from msgspec import structs

from hermesd.core.config import Traits
from hermesd.core.entries import Usage
from hermesd.providers import text_calls
from hermesd.providers.clients import Clients
from hermesd.providers.exchange import Json, ProviderError
from hermesd.providers.targets import Target, fill

ASSUMED_WINDOW = 128_000
_ASSUMED_LOCAL_WINDOW = 32_000
_PROBE_TIMEOUT_S = 5
_LESSON_S = 3600
# A local server may be restarted with another window at any time, and Ollama tells only once the model is loaded.
_FRESH_S, _LOCAL_FRESH_S = 3600, 60
_WINDOW_FIELDS = ("loaded_context_length", "max_model_len", "context_length", "context_window", "max_input_tokens")


class Catalog:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._found: dict[tuple[str, str], tuple[float, Traits]] = {}
        self._lessons: dict[tuple[str, str], tuple[float, Traits]] = {}

    async def traits(self, target: Target) -> Traits:
        """The context window is always filled in."""
        identity, local = _identity(target), target.provider.is_local
        expires, found = self._found.get(identity, (0, Traits()))
        if time.monotonic() >= expires:
            found = Traits() if target.configured.context_window else await self._ask_server(target)
            unsure = local and not (found.context_window or target.configured.context_window) and not expires
            if not local or target.provider.prices:
                found = fill(found, await to_thread.run_sync(_published, target))
            self._found[identity] = time.monotonic() + (0 if unsure else _LOCAL_FRESH_S if local else _FRESH_S), found
        expires, lesson = self._lessons.get(identity, (0, Traits()))
        assumed = Traits(
            _ASSUMED_LOCAL_WINDOW if local else ASSUMED_WINDOW, tool_format=text_calls.format_of(target.model)
        )
        return fill(lesson if time.monotonic() < expires else Traits(), target.configured, found, assumed)

    def learn(self, target: Target, lesson: Traits) -> None:
        """What a server's refusal showed outranks what anyone claimed."""
        expires, earlier = self._lessons.get(_identity(target), (0, Traits()))
        self._lessons[_identity(target)] = (
            time.monotonic() + _LESSON_S,
            fill(lesson, earlier) if time.monotonic() < expires else lesson,
        )

    async def priced(self, target: Target, traits: Traits, usage: Usage) -> Usage:
        if price := target.configured.price or (usage.cost_usd is None and traits.price):
            fresh = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
            cost = fresh * price.input + usage.output_tokens * price.output
            for tokens, rate in (
                (usage.cache_read_tokens, price.cache_read),
                (usage.cache_write_tokens, price.cache_write),
            ):
                cost += tokens * (price.input if rate is None else rate)
            return structs.replace(usage, cost_usd=cost / 1e6)
        if usage.cost_usd is not None or (target.provider.is_local and not target.provider.prices):
            return usage
        return structs.replace(usage, cost_usd=await to_thread.run_sync(_published_cost, target, usage))

    async def models(self, target: Target) -> list[Json]:
        """The provider's own list. Raises ProviderError."""
        if target.provider.api == "bedrock":
            return []
        path = "/v1/models?limit=1000" if target.provider.api == "anthropic" else "/models"
        return _rows(await self._clients.get(target, path, _PROBE_TIMEOUT_S), "data", "id")

    async def _ask_server(self, target: Target) -> Traits:
        sources = []
        if target.provider.is_local:
            # These give the window that is being served, where the model list gives the one that it was trained for.
            props = await self._get(target, "/props")
            tools = (props.get("chat_template_caps") or {}).get("supports_tools")
            window = _number((props.get("default_generation_settings") or {}).get("n_ctx"))
            vision = (props.get("modalities") or {}).get("vision")
            sources.append(Traits(window, vision=vision, tool_format="prompted" if tools is False else None))
            for path, table, name in (
                () if window else (("/api/ps", "models", "name"), ("/api/v0/models", "data", "id"))
            ):
                rows = _rows(await self._get(target, path), table, name)
                sources += [_listed(row) for row in rows if row[name] in (target.model, f"{target.model}:latest")]
        with contextlib.suppress(ProviderError):
            sources += [_listed(row) for row in await self.models(target) if row["id"] == target.model]
        return fill(*sources)

    async def _get(self, target: Target, path: str) -> Json:
        with contextlib.suppress(ProviderError):
            url = target.provider.base_url.removesuffix("/v1") + path
            if isinstance(reply := await self._clients.get(target, url, _PROBE_TIMEOUT_S), dict):
                return reply
        return {}


def _identity(target: Target) -> tuple[str, str]:
    return target.provider.base_url, target.name


def _rows(reply: Any, table: str, name: str) -> list[Json]:
    rows = reply.get(table) if isinstance(reply, dict) else reply
    return [row for row in rows if isinstance(row, dict) and name in row] if isinstance(rows, list) else []


def _number(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _listed(row: Json) -> Traits:
    inputs = (
        (row.get("architecture") or {}).get("input_modalities") if isinstance(row.get("architecture"), dict) else None
    )
    window = next(filter(None, (_number(row.get(field)) for field in _WINDOW_FIELDS)), None)
    return Traits(window, _number(row.get("max_tokens")), "image" in inputs if inputs else None)


def _calculate(target: Target, usage: Usage) -> Any:
    import genai_prices

    counts = genai_prices.Usage(**{k: n for k, n in structs.asdict(usage).items() if k != "cost_usd" and n})
    provider = target.provider
    for where in ({"provider_id": provider.prices} if provider.prices else {"provider_api_url": provider.base_url}, {}):
        with contextlib.suppress(LookupError, ValueError):
            return genai_prices.calc_price(counts, target.model, **where)  # type: ignore[call-overload]
    return None


def _published(target: Target) -> Traits:
    found = _calculate(target, Usage(input_tokens=1))
    return Traits(found.model.context_window) if found else Traits()


def _published_cost(target: Target, usage: Usage) -> float | None:
    found = _calculate(target, usage)
    return float(found.total_price) if found else None
