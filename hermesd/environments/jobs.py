"""A session's shell: the environment that its commands run in, and the processes that it has left running."""

import asyncio
import itertools
import secrets

import anyio
from msgspec import structs

from hermesd.core.errors import HermesError
from hermesd.environments.environment import Env, Environment, Site, environment_for
from hermesd.environments.orphans import MARKER, kill_marked
from hermesd.environments.process import Process

MAX_RUNNING = 16
_MAX_REMEMBERED = 32


class Jobs:
    def __init__(self) -> None:
        self.processes: dict[str, Process] = {}
        self._numbers = itertools.count(1)
        self._environments: dict[Site, Environment] = {}
        self._opening = asyncio.Lock()
        self._marker = ""

    @property
    def running(self) -> int:
        return sum(process.alive for process in self.processes.values())

    async def environment(self, site: Site, env: Env) -> Environment:
        """The site's environment, opened on first need and again if it has been lost. No other ever stands in."""
        async with self._opening:
            if (known := self._environments.get(site)) and known.usable:
                return known
            if known:
                await _close(self._environments.pop(site))
            self._marker = self._marker or f"{env[MARKER]}{secrets.token_hex(4)}"
            environment = environment_for(structs.replace(site, marker=self._marker))
            try:
                await environment.open(env)
            except BaseException:
                await _close(environment)
                raise
            self._environments[site] = environment
            return environment

    def add(self, process: Process) -> str:
        for name in [name for name, old in self.processes.items() if not old.alive][:-_MAX_REMEMBERED]:
            del self.processes[name]
        name = f"proc-{next(self._numbers)}"
        self.processes[name] = process
        return name

    def find(self, name: str | None) -> Process:
        if name not in self.processes:
            known = ", ".join(self.processes) or "none"
            raise HermesError(f"There is no process {name!r}. Give one of these as session_id: {known}.")
        return self.processes[name or ""]

    async def end_all(self) -> None:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as group:
                for process in self.processes.values():
                    if process.alive:
                        group.start_soon(process.kill)
            while self._environments:
                await self._environments.popitem()[1].close()
            if self._marker:
                await anyio.to_thread.run_sync(kill_marked, self._marker)  # Those that made daemons of themselves.


async def _close(environment: Environment) -> None:
    with anyio.CancelScope(shield=True):
        await environment.close()
