"""Where work on text runs. A hop to a thread costs more than a small file's whole edit."""

from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from anyio import to_thread

_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")

_INLINE_BYTES = 100_000


async def offload(size_bytes: int, work: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Computes inline for a small text, and in a thread for a large one. Never use it for a write."""
    return work(*arguments) if size_bytes <= _INLINE_BYTES else await to_thread.run_sync(work, *arguments)
