"""The language servers that all sessions share, and the check of text that has not been written."""

import importlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from hermesd.core.errors import HermesError
from hermesd.core.tasks import Tasks
from hermesd.languages import problems
from hermesd.languages.detection import ServerSpec

if TYPE_CHECKING:
    from hermesd.languages.server import Server

_MAX_STARTS_A_MINUTE = 3
MAX_SHOWN_CHARS = 2_000_000


class Pool:
    def __init__(self) -> None:
        self._servers: dict[tuple[Path, ServerSpec], Server] = {}
        self._starts: dict[tuple[Path, ServerSpec], list[float]] = {}
        self._tasks = Tasks()  # one for each server

    async def server(self, spec: ServerSpec, root: Path, env: Mapping[str, str]) -> "Server":
        """Returns the server, which may still be starting. A crashed one is restarted, unless it keeps crashing."""
        if not self._starts:
            await anyio.to_thread.run_sync(importlib.import_module, "hermesd.languages.server")
        from hermesd.languages.server import Server

        if (server := self._servers.get((root, spec))) and server.stale:
            del self._servers[root, spec], self._starts[root, spec][:]
            await server.stop()
        server = self._servers.get((root, spec))
        if server is None or server.failure:
            recent = [at for at in self._starts.get((root, spec), []) if time.monotonic() - at < 60]
            if server is None or len(recent) < _MAX_STARTS_A_MINUTE:
                self._starts[root, spec] = [*recent, time.monotonic()]
                server = self._servers[root, spec] = Server(spec, root, env, self._tasks)
        server.used_at = time.monotonic()
        return server

    async def check(
        self,
        spec: ServerSpec,
        root: Path,
        env: Mapping[str, str],
        texts: Mapping[Path, tuple[str | None, str]],
        unsaved: Mapping[Path, str],
        wait_s: float,
    ) -> dict[Path, problems.Report]:
        """What each file's new text adds to the problems of its old text, all being seen together with `unsaved`."""
        if sum(len(new) for _, new in texts.values()) > MAX_SHOWN_CHARS:
            return dict.fromkeys(texts, problems.Report(spec.name, unknown="the text is too large"))
        server = await self.server(spec, root, env)
        after: dict[Path, list[problems.Problem]] = {}
        before: dict[Path, list[problems.Problem]] = {}
        try:
            with anyio.fail_after(wait_s):
                async with server.showing({**unsaved, **{path: new for path, (_, new) in texts.items()}}):
                    for path in texts:
                        after[path] = await server.problems(path)
                    # Where the new text is clean, the old one's problems do not matter.
                    if any(after.values()):
                        for path, (old, _) in texts.items():
                            server.hide(path) if old is None else server.show(path, old)
                        for path, (old, _) in texts.items():
                            before[path] = await server.problems(path) if old is not None and after[path] else []
        except TimeoutError:
            return dict.fromkeys(texts, problems.Report(spec.name, unknown=f"no answer within {wait_s:g} s"))
        except HermesError as error:
            return dict.fromkeys(texts, problems.Report(spec.name, unknown=str(error)))
        except (KeyError, TypeError, AttributeError):
            return dict.fromkeys(texts, problems.Report(spec.name, unknown="its answer was malformed"))
        return {path: problems.Report(spec.name, problems.added(before.get(path, []), after[path])) for path in texts}

    def note_changes(self, changes: Mapping[Path, tuple[bool, bool]]) -> None:
        """Notes whether each changed file existed and exists, since a watcher may see it after the next question."""
        for (root, _), server in self._servers.items():
            for path, (existed, exists) in changes.items():
                if path.is_relative_to(root):
                    server.watcher.note(str(path), existed, exists)

    async def stop_idle(self, idle_s: float) -> None:
        """Stops the servers that have not been used for that long. With 0 it stops them all, even busy ones."""
        since = time.monotonic() - idle_s
        idle = [key for key, x in self._servers.items() if not idle_s or (x.used_at <= since and not x.busy)]
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as group:
                for key in idle:
                    group.start_soon(self._servers.pop(key).stop)
        if not idle_s:
            await self._tasks.stop()
