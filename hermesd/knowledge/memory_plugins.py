"""Memory providers from plugins. They add to the files, and never stand in for them."""

import logging
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import anyio
from anyio import to_thread

from hermesd import plugins
from hermesd.core.suspicion import suspicion
from hermesd.core.text import one_line, scrub

logger = logging.getLogger(__name__)

_TIMEOUT_S = 2
_MAX_LINES = 5


async def recall(prompt: str, project: str) -> tuple[list[str], list[str]]:
    """Lines for the model, and warnings for the user."""

    def lines(name: str, provider: Any) -> list[str]:
        texts = (one_line(scrub(str(text)), 1000) for text in islice(provider.recall(prompt, project), _MAX_LINES))
        return [f"- ({name}) {text}" for text in texts if not suspicion(text)]

    found: list[str] = []
    warnings: list[str] = []
    for name, provider in plugins.load("memory").items():
        result = await _guarded(name, partial(lines, name, provider))
        found += [] if isinstance(result, str) else result
        warnings += [result] if isinstance(result, str) else []
    return found, warnings


async def tell(old: str | None, new: str | None, project: str | None) -> None:
    for name, provider in (await to_thread.run_sync(plugins.load, "memory")).items():
        for method, text in (("forget", old), ("remember", new)):
            if text and hasattr(provider, method):
                await _guarded(name, partial(getattr(provider, method), text, project))


async def _guarded(name: str, work: Callable[[], Any]) -> Any:
    """The result, or a warning."""
    try:
        with anyio.fail_after(_TIMEOUT_S):
            return await to_thread.run_sync(work, abandon_on_cancel=True)
    except (Exception, SystemExit) as error:
        why = f"it took over {_TIMEOUT_S} s" if isinstance(error, TimeoutError) else plugins.described(error)
        logger.warning("The memory plugin %s failed: %s", name, why)
        return f"The memory plugin {name} failed: {why}"
