"""Tools from plugins: plain functions, whose signatures give the schemas."""

import inspect
import re
import typing
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import msgspec
from anyio import to_thread

from hermesd import plugins
from hermesd.agent import Call, Listing, Outcome, Tool, Turn
from hermesd.agent.registry import listing_of
from hermesd.core.entries import CallView
from hermesd.core.errors import HermesError
from hermesd.policy.gate import Acts, Effect, Reads
from hermesd.store.grants import Grant


class _Plugged(Tool, frozen=True):
    listed = False
    function: typing.ClassVar[Callable[..., typing.Any]]
    takes_cwd: typing.ClassVar[bool]

    def view(self, cwd: Path) -> CallView:
        return CallView(self.name)

    async def effect(self, turn: Turn) -> Effect:
        if getattr(type(self).function, "read_only", False) is True:
            return Reads()
        return Acts(f"{self.name} {msgspec.json.encode(self).decode()}", needs=(Grant("tool", self.name),))

    async def run(self, call: Call) -> Outcome:
        arguments = {field[1:]: value for field, value in msgspec.structs.asdict(self).items()}
        arguments |= {"cwd": call.turn.cwd} if self.takes_cwd else {}
        try:
            result = await to_thread.run_sync(partial(type(self).function, **arguments), abandon_on_cancel=True)
        except (Exception, SystemExit) as error:
            raise HermesError(f"{self.name} failed: {plugins.described(error)}") from None
        return Outcome(result if isinstance(result, str) else msgspec.json.encode(result, enc_hook=str).decode())


def listings(taken: Collection[str], late: Collection[str]) -> list[Listing]:
    """Loads the plugins' tools, which must not have a `taken` name, or start as a `late` toolset's do. Blocking."""
    found = []
    for name, function in plugins.load("tools").items():
        try:
            if name in taken or name.partition("_")[0] in late or not re.fullmatch(r"[A-Za-z]\w{0,63}", name):
                raise ValueError("its name is taken, or is not letters, digits and _")
            found.append(_listing(name, function))
        except Exception as error:
            plugins.refuse("tools", name, error)
    return found


def _listing(name: str, function: Callable[..., typing.Any]) -> Listing:
    if not function.__doc__ or inspect.iscoroutinefunction(function):
        raise ValueError("it must be a plain function with a docstring")
    hints = typing.get_type_hints(function, include_extras=True)
    parameters = inspect.signature(function).parameters
    # Stored under other names, so that an argument may be called `name` or `run`.
    names = {f"_{key}": key for key in parameters if key != "cwd"}
    defaults = {key: x.default for key, x in parameters.items() if x.default is not inspect.Parameter.empty}
    fields = [(field, hints.get(key, str), defaults.get(key, msgspec.NODEFAULT)) for field, key in names.items()]
    namespace = {"name": name, "function": function, "takes_cwd": "cwd" in parameters, "__doc__": function.__doc__}
    namespace["lenient"] = getattr(function, "read_only", False) is True
    tool = msgspec.defstruct(
        name, fields, bases=(_Plugged,), namespace=namespace, frozen=True, kw_only=True, rename=names
    )
    return listing_of(typing.cast(type[Tool], tool), "plugins")
