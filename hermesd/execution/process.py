"""One shell command, with no terminal, in a process group of its own."""

import asyncio
import contextlib
import os
import secrets
import shutil
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import anyio
from anyio import to_thread

from hermesd.core.errors import HermesError
from hermesd.execution.orphans import MARKER, kill_marked
from hermesd.execution.output import Output

_GRACE_S = 1.0
_READ_BYTES = 256 * 1024
_QUIET = {
    "PAGER": "cat", "GIT_PAGER": "cat", "MANPAGER": "cat", "EDITOR": "false", "VISUAL": "false", "GIT_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0", "TERM": "dumb", "NO_COLOR": "1", "PYTHONUNBUFFERED": "1", "GIT_OPTIONAL_LOCKS": "0",
}  # fmt: skip
# With these, a command would not mean what the gate took it to mean.
_UNSETTLING = ("BASH_ENV", "ENV", "CDPATH", "SHELLOPTS", "BASHOPTS", "GLOBIGNORE")


class Process:
    def __init__(self, command: str, child: asyncio.subprocess.Process, pipe: int, marker: str) -> None:
        self.command = command
        self.output = Output()
        self.delivered = 0  # how much of the output has been handed on
        self._child = child
        self._pipe: int | None = pipe
        self._marker = marker
        os.set_blocking(pipe, False)
        asyncio.get_running_loop().add_reader(pipe, self._read)

    @classmethod
    async def start(cls, command: str, cwd: Path, env: Mapping[str, str], *, stdin: bool = False) -> Self:
        """`env` must hold the daemon's marker."""
        marker = f"{env[MARKER]}{secrets.token_hex(4)}"
        kept = {k: v for k, v in env.items() if k not in _UNSETTLING and not k.startswith("BASH_FUNC_")}
        # A pipe of our own, since asyncio would wait for every grandchild to close one of its making.
        reading, writing = os.pipe()
        try:
            with anyio.CancelScope(shield=True):
                child = await asyncio.create_subprocess_exec(
                    shutil.which("bash") or "/bin/sh",
                    "-c",
                    command,
                    cwd=cwd,
                    env={**kept, **_QUIET, MARKER: marker, "PWD": str(cwd)},
                    stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
                    stdout=writing,
                    stderr=writing,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            os.close(reading)
            raise HermesError(f"Cannot start the command in {cwd}: {error}.") from None
        finally:
            os.close(writing)
        return cls(command, child, reading, marker)

    @property
    def exit_code(self) -> int | None:
        """Negative for a signal; None while the shell runs."""
        return self._child.returncode

    @property
    def alive(self) -> bool:
        """Whether the shell or something that it left behind is still running."""
        return self.exit_code is None or self._pipe is not None or self._signal(0)

    async def wait(self, timeout_s: float) -> bool:
        """Wait for the shell alone, and say whether it has exited."""
        with anyio.move_on_after(timeout_s):
            await self._child.wait()
        if self.exit_code is not None:
            for _ in range(16):  # Bounded, since a grandchild may go on writing.
                if not self._read():
                    break
        return self.exit_code is not None

    def take_output(self, limit: int) -> str:
        text, self.delivered = self.output.since(self.delivered, limit), self.output.length
        return text

    async def write(self, text: str) -> None:
        if self._child.stdin is None or self.exit_code is not None:
            raise HermesError("That process takes no input: it has ended, or was not started in the background.")
        try:
            self._child.stdin.write(text.encode())
            with anyio.fail_after(10):
                await self._child.stdin.drain()
        except (ConnectionError, TimeoutError):
            raise HermesError("The process is not reading its input.") from None

    async def kill(self) -> None:
        """End the whole tree, including what has left the process group."""
        with anyio.CancelScope(shield=True):
            if self._signal(signal.SIGTERM):
                await self.wait(_GRACE_S)
                self._signal(signal.SIGKILL)
            await to_thread.run_sync(kill_marked, self._marker)
            await self.wait(_GRACE_S)
            self._close()

    def _signal(self, number: int) -> bool:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            # Once the shell has gone, a live process with its id is a stranger who was given it again.
            if self.exit_code is not None:
                with contextlib.suppress(ProcessLookupError):
                    os.getpgid(self._child.pid)
                    return False
            os.killpg(self._child.pid, number)
            return True
        return False

    def _read(self) -> bool:
        if self._pipe is None:
            return False
        try:
            data = os.read(self._pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        self.output.add(data)
        if not data:
            self._close()
        return bool(data)

    def _close(self) -> None:
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
