"""Tries a provider out, for `setup` and `doctor`."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from msgspec import Struct

from hermesd.core.config import Config, Traits
from hermesd.core.entries import Prompted, Text
from hermesd.core.errors import HermesError
from hermesd.providers.exchange import Request, ToolSpec
from hermesd.providers.presets import presets
from hermesd.providers.router import Router
from hermesd.providers.targets import Target, target_named

_SEARCH_TIMEOUT_S = 3
_READY = ToolSpec("ready", "Report that you are ready.", {"type": "object", "properties": {"word": {"type": "string"}}})


class Proof(Struct, frozen=True):
    calls_tools: bool
    window: int


@asynccontextmanager
async def _router(home: Path) -> AsyncIterator[Router]:
    router = Router(home, {})
    try:
        yield router
    finally:
        await router.close()


async def prove(home: Path, target: Target) -> Proof:
    """One call, which asks for a tool call. Raises HermesError if the model cannot be used."""
    windows = []

    def build(traits: Traits) -> Request:
        windows.append(traits.context_window or 0)
        prompt = Prompted((Text('Call the tool "ready" with the word "yes".'),))
        return Request("You check that a connection works.", [prompt], [_READY], max_output_tokens=1024)

    async with _router(home) as router:
        answer = await router.ask(target, build, attempts=2)
    return Proof(any(call.name == _READY.name for call in answer.calls), windows[-1])


async def list_models(home: Path, target: Target) -> list[str]:
    async with _router(home) as router:
        return [str(row["id"]) for row in await router.catalog.models(target)]


async def find_local_servers(home: Path, config: Config, env: Mapping[str, str]) -> dict[str, list[str]]:
    """The models of each local preset that answers, at its usual port or where config says that it is."""
    found = {}
    async with _router(home) as router:
        for name in [name for name, preset in presets().items() if preset.is_local]:
            target = target_named(f"{name}/any", config, env, home)
            await router.clients.load(target, target.keys[0])
            with anyio.move_on_after(_SEARCH_TIMEOUT_S):
                try:
                    if models := [str(row["id"]) for row in await router.catalog.models(target)]:
                        found[name] = models
                except HermesError:
                    continue
    return found
