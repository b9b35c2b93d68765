"""An editor's open buffers, as its LSP connection reports them, and versioned edits to them."""

import asyncio
import contextlib
import os
import time
from collections import deque
from pathlib import Path

import anyio
from lsprotocol import types
from msgspec import Struct

from hermesd.core.errors import EditorStalled, HermesError
from hermesd.core.tasks import Tasks, offload
from hermesd.frontends.lsp.connection import LspConnection
from hermesd.languages.positions import Position, Positions, path_of
from hermesd.workspace import diffing, disk
from hermesd.workspace.agreement import plain, same
from hermesd.workspace.content import Content
from hermesd.workspace.lines import split, to_lf

_APPLY_TIMEOUT_S = 30
# Editors report a change only after a pause in typing.
_ECHO_TIMEOUT_S = 3
_REST_OF_ECHO_S = 0.3


class Document(Struct):
    uri: str
    real: Path
    version: int
    text: str
    stamp: object = None  # the file's, when `saved` was read
    saved: str | None = None


def position(place: types.Position) -> Position:
    return place.line, place.character


class OpenBuffers:
    def __init__(self, connection: LspConnection, tasks: Tasks) -> None:
        self.agreed: dict[Path, str] = {}
        self.encoding = "utf-16"
        self.can_edit = False
        self.versioned = False
        self._connection = connection
        self._tasks = tasks
        self._documents: dict[str, Document] = {}  # by URI, since one file can be open under two names
        self._changed = asyncio.Event()
        self._saves: deque[tuple[float, Path]] = deque(maxlen=1000)

    def document(self, path: Path | None) -> Document | None:
        if not (path and self._documents):
            return None
        real = Path(os.path.realpath(path))
        found = [document for document in self._documents.values() if document.real == real]
        if len(found) > 1:
            found.sort(key=lambda document: same(plain(document.text), self.agreed.get(real, "")))  # Unsaved first.
        return next(iter(found), None)

    def opened(self, item: types.TextDocumentItem) -> None:
        self.closed(item.uri)
        if path := path_of(item.uri):
            document = Document(item.uri, Path(os.path.realpath(path)), item.version, item.text)
            self._documents[item.uri] = document
            self._compare_with_disk(document)

    def changed(self, params: types.DidChangeTextDocumentParams) -> None:
        if (document := self._documents.get(params.text_document.uri)) is None:
            return
        for change in params.content_changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                start, end = sorted((position(change.range.start), position(change.range.end)))
                document.text = Positions(document.text, self.encoding).edited([(start, end, change.text)])
            else:
                document.text = change.text
        document.version = params.text_document.version
        self._compare_with_disk(document)
        self._changed.set()

    def saved(self, uri: str) -> None:
        if document := self._documents.get(uri):
            self.unmodified(uri)
            self._saves.append((time.monotonic(), document.real))

    def unmodified(self, uri: str) -> None:
        """Notes that the user has not changed the buffer. If the file differs, the buffer is behind it."""
        if document := self._documents.get(uri):
            self.agreed[document.real] = plain(document.text)

    def saved_since(self, moment: float) -> list[Path]:
        return [path for at, path in self._saves if at >= moment]

    def closed(self, uri: str) -> None:
        if (document := self._documents.pop(uri, None)) and not self.document(document.real):
            self.agreed.pop(document.real, None)

    def can_read(self) -> bool:
        return True

    async def read(self, path: Path) -> str | None:
        document = self.document(path)
        return document.text if document else None

    def can_write(self, path: Path) -> bool:
        return self.can_edit and self._connection.open and self.document(path) is not None

    async def write(self, path: Path, text: str, replacing: str | None) -> None:
        document = self.document(path)
        if document is None or document.text != replacing:
            raise HermesError(f"{path} changed in the editor just as the edit was to land. Read it and try again.")
        version = document.version
        edits = await offload(len(document.text) + len(text), _edits, document.text, text, self.encoding)
        identifier = types.OptionalVersionedTextDocumentIdentifier(uri=document.uri, version=version)
        if self.versioned:
            edit = types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(identifier, edits)])
        else:
            edit = types.WorkspaceEdit(changes={document.uri: edits})
        reply = None
        if document.version == version:
            params = types.ApplyWorkspaceEditParams(edit, "hermesd")
            # The request stays open after the time limit, since the editor may still carry it out.
            answer = self._tasks.start(self._apply(params, document, text), awaited=True)
            with anyio.move_on_after(_APPLY_TIMEOUT_S):
                await answer.wait()
            if not answer.done:
                raise EditorStalled(f"The editor did not apply the edit to {path} within {_APPLY_TIMEOUT_S} s.", answer)
            reply = await answer
        if not (reply and reply.applied):
            reason = (reply and reply.failure_reason) or "the buffer has changed, or the editor is busy"
            raise HermesError(f"The editor did not apply the edit to {path}: {reason}.")

    async def _apply(
        self, params: types.ApplyWorkspaceEditParams, document: Document, text: str
    ) -> types.ApplyWorkspaceEditResult | None:
        """Sends the edit, and waits until the editor has reported the buffer's new text."""
        version = document.version
        with anyio.CancelScope(shield=True):  # A closed connection fails it, which tells that the outcome is unknown.
            reply: types.ApplyWorkspaceEditResult | None = await self._connection.request(
                types.WORKSPACE_APPLY_EDIT, params
            )
        with anyio.move_on_after(_ECHO_TIMEOUT_S) as waiting:
            while reply and reply.applied and not same(plain(document.text), plain(text)) and self._connection.open:
                if document.version != version:  # It may report each part of the edit by itself.
                    waiting.deadline = min(waiting.deadline, anyio.current_time() + _REST_OF_ECHO_S)
                self._changed.clear()
                await self._changed.wait()
        return reply

    def _compare_with_disk(self, document: Document) -> None:
        """Notes whether buffer and file agree. LSP does not report a reload, or that a buffer was opened unsaved."""
        if (stamp := disk.stamp(document.real)) != document.stamp or document.saved is None:
            document.stamp, document.saved = stamp, ""
            self._tasks.start(self._read_disk(document, document.text))
        elif document.saved and document.text == document.saved:
            self.agreed[document.real] = to_lf(document.saved)

    async def _read_disk(self, document: Document, text: str) -> None:
        def read() -> tuple[str, str, bool]:
            found = disk.read(document.real)
            saved = (found and Content.decode(found[0]).text) or ""
            return saved, (on_disk := to_lf(saved)), same(plain(text), on_disk)

        known = self.agreed.get(document.real)
        with contextlib.suppress(HermesError):
            document.saved, on_disk, agrees = await anyio.to_thread.run_sync(read)
            unchanged = self._documents.get(document.uri) is document and self.agreed.get(document.real) is known
            if unchanged and (agrees or known is None):
                self.agreed[document.real] = on_disk


def _edits(old: str, new: str, encoding: str) -> list[types.TextEdit]:
    """Returns edits of only the lines that change, so that cursors and marks stay where they are."""
    lines = Positions(old, encoding)
    return [
        types.TextEdit(types.Range(*(types.Position(*lines.start_of_line(n)) for n in (start, stop))), "".join(added))
        for start, stop, added in diffing.splices(split(old), split(new))
    ]
