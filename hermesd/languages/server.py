"""One running language server. A document is open only during a question; otherwise it sees the disk."""

import asyncio
import contextlib
import itertools
import logging
import os
import signal
import threading
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any

import anyio
import cattrs
from lsprotocol import types
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async
from pygls.protocol import JsonRPCProtocol

from hermesd.core.errors import HermesError
from hermesd.core.tasks import Tasks
from hermesd.core.text import Json, one_line, scrub
from hermesd.languages.detection import ServerSpec, language_of
from hermesd.languages.positions import Positions, path_of
from hermesd.languages.problems import Problem
from hermesd.languages.watcher import Watcher

logger = logging.getLogger(__name__)


_START_TIMEOUT_S = 60
_EXIT_TIMEOUT_S = 1
_MAX_UNREAD_BYTES = 32 * 1024 * 1024
# Servers that push often send syntax first and types a moment later.
_SETTLE_S = 0.25
_RETRY_CODES = (types.LSPErrorCodes.ContentModified, types.LSPErrorCodes.ServerCancelled)
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-32", "utf-8", "utf-16"]},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "workspaceEdit": {"documentChanges": True},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "synchronization": {},
        "diagnostic": {"dynamicRegistration": True},
        "publishDiagnostics": {"versionSupport": True},
        "hover": {"contentFormat": ["markdown", "plaintext"]},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
        **{name: {} for name in ("definition", "references", "rename")},
    },
}


@cache
def _plain_converter() -> cattrs.Converter:
    """Leaves params and results as dicts. Servers stray from the types, and one odd field must not hang a reply."""
    return cattrs.Converter(structure_fallback_factory=lambda _: lambda value, _: value)


class _Protocol(JsonRPCProtocol):
    def structure_message(self, data: Json) -> Any:
        """Fills in missing params or a missing result, without which pygls would drop the message."""
        if "jsonrpc" in data and "error" not in data:
            data.setdefault("params" if "method" in data else "result", None)
        return super().structure_message(data)


class Server:
    def __init__(self, spec: ServerSpec, root: Path, env: Mapping[str, str], tasks: Tasks) -> None:
        self.spec = spec
        self.used_at = time.monotonic()
        self.capabilities: Json = {}
        self.failure: str | None = None
        self.watcher = Watcher(root)
        self._root = root
        self._client = JsonRPCClient(_Protocol, _plain_converter)
        self._folder = {"uri": root.as_uri(), "name": root.name}
        self._input: asyncio.StreamWriter | None = None
        self._ready = asyncio.Event()
        self._lock = asyncio.Lock()
        self._versions = itertools.count(1)
        self._open: dict[Path, tuple[int, str]] = {}
        self._pushed: dict[Path, list[Json]] = {}
        self._push = asyncio.Event()
        self._pushed_at = 0.0
        self._stderr_tail = ""
        self._unanswered: set[Future[Any]] = set()
        self._listen()
        self._task = tasks.start(self._run(env))

    @property
    def encoding(self) -> str:
        named = self.capabilities.get("positionEncoding")
        return str(named) if named in ("utf-8", "utf-32") else "utf-16"

    @property
    def busy(self) -> bool:
        return self._lock.locked()

    @property
    def stale(self) -> bool:
        """Whether files have changed without its being told which, so that it has to start again."""
        return self.watcher.lost_since(self.used_at) and not self.busy

    def offers(self, feature: str) -> bool:
        return self.capabilities.get(f"{feature}Provider") not in (None, False)

    async def ready(self) -> None:
        await self._ready.wait()
        self._check_alive()

    @contextlib.asynccontextmanager
    async def showing(self, texts: Mapping[Path, str]) -> AsyncIterator[None]:
        """Let the server see these texts, and no other session's, until the block ends."""
        await self.ready()
        async with self._lock:
            try:
                if self._input and self._input.transport.get_write_buffer_size() > _MAX_UNREAD_BYTES:
                    self._task.cancel()
                    raise HermesError(f"{self.spec.name} has stopped reading")
                if events := self.watcher.take():
                    self._notify(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, changes=events)
                for path, text in texts.items():
                    self.show(path, text)
                yield
            finally:
                self.used_at = time.monotonic()
                for path in list(self._open):
                    self.hide(path)

    def show(self, path: Path, text: str) -> None:
        document = {"uri": path.as_uri(), "version": (version := next(self._versions))}
        if path in self._open:
            self._notify(types.TEXT_DOCUMENT_DID_CHANGE, textDocument=document, contentChanges=[{"text": text}])
        else:
            document |= {"languageId": language_of(path), "text": text}
            self._notify(types.TEXT_DOCUMENT_DID_OPEN, textDocument=document)
        self._open[path] = version, text
        self._pushed.pop(path, None)

    def hide(self, path: Path) -> None:
        del self._open[path]
        self._pushed.pop(path, None)
        self._notify(types.TEXT_DOCUMENT_DID_CLOSE, textDocument={"uri": path.as_uri()})

    async def problems(self, path: Path) -> list[Problem]:
        """The errors and warnings in a file that is being shown."""
        while not self.offers("diagnostic") and path not in self._pushed:
            self._check_alive()
            self._push.clear()
            await self._push.wait()
        if self.offers("diagnostic"):
            report = await self.request(types.TEXT_DOCUMENT_DIAGNOSTIC, textDocument={"uri": path.as_uri()})
            items = (report or {}).get("items") or []
        else:
            while (rest_s := self._pushed_at + _SETTLE_S - time.monotonic()) > 0:
                await anyio.sleep(rest_s)
            items = self._pushed[path]
        items = [item for item in items if (item.get("severity") or 1) <= types.DiagnosticSeverity.Warning]
        lines = Positions(self._open[path][1] if items else "", self.encoding)
        return [self._problem(item, lines) for item in items]

    async def request(self, method: str, **params: Any) -> Any:
        """Sends a request and waits for its answer, with no time limit of its own."""
        while True:
            self._check_alive()
            number = uuid.uuid4().hex
            self._unanswered.add(answer := self._client.protocol.send_request(method, params or None, msg_id=number))
            answer.add_done_callback(self._unanswered.discard)
            try:
                return await asyncio.wrap_future(answer)
            except anyio.get_cancelled_exc_class():
                self._notify(types.CANCEL_REQUEST, id=number)
                raise
            except JsonRpcException as error:
                if error.code not in _RETRY_CODES:
                    raise HermesError(f"{self.spec.name} answered: {error.message}") from None
            await anyio.sleep(0.05)

    async def stop(self) -> None:
        """Asks the server to exit, and kills it if it has not done so within a second."""
        with anyio.move_on_after(_EXIT_TIMEOUT_S, shield=True), contextlib.suppress(HermesError):
            if self._ready.is_set():
                await self.request(types.SHUTDOWN)
                self._notify(types.EXIT)
                await self._task.wait()
        self._task.cancel()
        await self._task.wait()

    async def _run(self, env: Mapping[str, str]) -> None:
        pipes: Json = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        child, env = None, {**env, **dict(self.spec.env)}
        try:
            with anyio.CancelScope(shield=True):
                child = await asyncio.create_subprocess_exec(
                    *self.spec.command, cwd=self._root, env=env, start_new_session=True, **pipes
                )
            assert child and child.stdin and child.stdout and child.stderr
            self._client.protocol.set_writer(child.stdin)
            self._input = child.stdin
            async with anyio.create_task_group() as group:
                group.start_soon(self._drain, child.stderr)
                group.start_soon(self._initialize)
                group.start_soon(self.watcher.run)
                await run_async(threading.Event(), child.stdout, self._client.protocol, logger)
                await anyio.sleep(0.05)  # The end of its error output may still be on its way.
                group.cancel_scope.cancel()
            self.failure = f"{self.spec.name} exited. {one_line(self._stderr_tail, 200)}".strip()
        except Exception as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            self.failure = f"{self.spec.name} did not start or broke off: {str(cause) or type(cause).__name__}"
            logger.warning("%s", self.failure)
        finally:
            self.failure = self.failure or f"{self.spec.name} was stopped"
            for answer in list(self._unanswered):
                answer.set_exception(HermesError(self.failure))
            self._ready.set()
            self._push.set()
            if child:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
                with anyio.CancelScope(shield=True):
                    await child.wait()

    async def _initialize(self) -> None:
        folders: Json = {"rootUri": self._folder["uri"], "workspaceFolders": [self._folder]}
        with anyio.fail_after(_START_TIMEOUT_S):
            reply = await self.request(types.INITIALIZE, processId=os.getpid(), capabilities=_CAPABILITIES, **folders)
        self.capabilities = {**reply["capabilities"], **self.capabilities}
        self._notify(types.INITIALIZED)
        self._ready.set()

    async def _drain(self, stderr: asyncio.StreamReader) -> None:
        while data := await stderr.read(65536):
            self._stderr_tail = data[-400:].decode(errors="replace")

    def _listen(self) -> None:
        def published(params: Json) -> None:
            path = path_of(params["uri"])
            if path in self._open and params.get("version") in (None, self._open[path][0]):
                self._pushed[path], self._pushed_at = params["diagnostics"], time.monotonic()
                self._push.set()

        def register(params: Json) -> None:
            methods = [entry["method"] for entry in params["registrations"]]
            if types.WORKSPACE_DID_CHANGE_WATCHED_FILES in methods:
                self.watcher.wanted.set()
            if types.TEXT_DOCUMENT_DIAGNOSTIC in methods:
                self.capabilities["diagnosticProvider"] = True
                self._push.set()

        feature = self._client.feature
        feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(published)
        feature(types.CLIENT_REGISTER_CAPABILITY)(register)
        feature(types.WORKSPACE_CONFIGURATION)(lambda params: [None] * len(params["items"]))
        feature(types.WORKSPACE_WORKSPACE_FOLDERS)(lambda _: [self._folder])
        for method in (types.WINDOW_WORK_DONE_PROGRESS_CREATE, types.CLIENT_UNREGISTER_CAPABILITY):
            feature(method)(lambda *_: None)

    def _notify(self, method: str, **params: Any) -> None:
        if not self.failure and self._input and not self._input.is_closing():
            self._client.protocol.notify(method, params)

    def _check_alive(self) -> None:
        if self.failure:
            raise HermesError(self.failure)

    def _problem(self, item: Json, lines: Positions) -> Problem:
        number = item["range"]["start"]["line"]
        source = f"{self.spec.name} {item.get('code') or ''}".strip()
        message = one_line(scrub(str(item["message"]).split("\n\n")[0]), 300)
        severity = item.get("severity") or 1
        return Problem(number + 1, message, source, "error" if severity == 1 else "warning", lines.line(number).strip())
