"""The processes that a session has left running."""

import itertools

import anyio

from hermesd.core.errors import HermesError
from hermesd.execution.process import Process

MAX_RUNNING = 16
_MAX_REMEMBERED = 32


class Jobs:
    def __init__(self) -> None:
        self.processes: dict[str, Process] = {}
        self._numbers = itertools.count(1)

    @property
    def running(self) -> int:
        return sum(process.alive for process in self.processes.values())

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
        async with anyio.create_task_group() as group:
            for process in self.processes.values():
                if process.alive:
                    group.start_soon(process.kill)
