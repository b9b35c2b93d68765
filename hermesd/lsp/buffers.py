"""An editor's open buffers, as its LSP connection reports them, and versioned edits to them."""

import asyncio
import contextlib
import os
from pathlib import Path

import anyio
from anyio import to_thread
from lsprotocol import types
from msgspec import Struct

from hermesd.core.errors import HermesError
from hermesd.languages.positions import Position, Positions, path_of
from hermesd.lsp.link import Link
from hermesd.workspace import diffing, disk
from hermesd.workspace.content import Content
from hermesd.workspace.lines import split, to_lf

_APPLY_TIMEOUT_S = 30
# Editors report a change only after a pause in typing.
_ECHO_TIMEOUT_S = 3


class Document(Struct):
    uri: str
    version: int
    text: str


def position(place: types.Position) -> Position:
    return place.line, place.character


def real_path(uri: str) -> Path | None:
    path = path_of(uri)
    return path and Path(os.path.realpath(path))


class OpenBuffers:
    def __init__(self, link: Link) -> None:
        self.agreed: dict[Path, str] = {}
        self.encoding = "utf-16"
        self.can_edit = False
        self.versioned = False
        self._link = link
        self._documents: dict[Path, Document] = {}
        self._changed = asyncio.Event()

    def document(self, path: Path | None) -> Document | None:
        return self._documents.get(Path(os.path.realpath(path))) if path and self._documents else None

    def opened(self, item: types.TextDocumentItem) -> Path | None:
        if real := real_path(item.uri):
            self._documents[real] = Document(item.uri, item.version, item.text)
            self.agreed.pop(real, None)
        return real

    async def compare_with_disk(self, real: Path) -> None:
        """A buffer can be open with unsaved text, so it is the disk that says what the two last agreed on."""

        def saved_text() -> str:
            found = disk.read(real)
            return to_lf(Content.decode(found[0]).text or "") if found else ""

        with contextlib.suppress(HermesError):
            text = await to_thread.run_sync(saved_text)
            if document := self._documents.get(real):
                self.agreed.setdefault(real, document.text if document.text == text else text)

    def changed(self, params: types.DidChangeTextDocumentParams) -> None:
        if (real := real_path(params.text_document.uri)) not in self._documents or real is None:
            return
        # Out of the table meanwhile: a buffer whose change cannot be applied is unknown, not unchanged.
        document = self._documents.pop(real)
        for change in params.content_changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                edit = position(change.range.start), position(change.range.end), change.text
                document.text = Positions(document.text, self.encoding).edited([edit])
            else:
                document.text = change.text
        document.version = params.text_document.version
        self._documents[real] = document
        self._changed.set()

    def saved(self, params: types.DidSaveTextDocumentParams) -> None:
        if (real := real_path(params.text_document.uri)) and (document := self._documents.get(real)):
            self.agreed[real] = to_lf(document.text)

    def closed(self, params: types.DidCloseTextDocumentParams) -> None:
        if real := real_path(params.text_document.uri):
            self._documents.pop(real, None)
            self.agreed.pop(real, None)

    async def read(self, path: Path) -> str | None:
        document = self.document(path)
        return document.text if document else None

    def can_write(self, path: Path) -> bool:
        return self.can_edit and self._link.open and self.document(path) is not None

    async def write(self, path: Path, text: str, replacing: str | None) -> None:
        document = self.document(path)
        if document is None or document.text != replacing:
            raise HermesError(f"{path} changed in the editor just as the edit was to land. Read it and try again.")
        version, edits = document.version, await to_thread.run_sync(_edits, document.text, text, self.encoding)
        identifier = types.OptionalVersionedTextDocumentIdentifier(uri=document.uri, version=version)
        if self.versioned:
            edit = types.WorkspaceEdit(document_changes=[types.TextDocumentEdit(identifier, edits)])
        else:
            edit = types.WorkspaceEdit(changes={document.uri: edits})
        reply = None
        with anyio.move_on_after(_APPLY_TIMEOUT_S):
            if document.version == version:
                reply = await self._link.request(
                    types.WORKSPACE_APPLY_EDIT, types.ApplyWorkspaceEditParams(edit, "hermesd")
                )
        if not (reply and reply.applied):
            reason = (reply and reply.failure_reason) or "the buffer has changed, or the editor is busy"
            raise HermesError(f"The editor did not apply the edit to {path}: {reason}.")
        with anyio.move_on_after(_ECHO_TIMEOUT_S):
            while document.version == version and self._link.open:
                self._changed.clear()
                await self._changed.wait()


def _edits(old: str, new: str, encoding: str) -> list[types.TextEdit]:
    """Only the lines that change, so that cursors and marks stay where they are."""
    lines = Positions(old, encoding)
    return [
        types.TextEdit(types.Range(*(types.Position(*lines.start_of_line(n)) for n in (start, stop))), "".join(added))
        for start, stop, added in diffing.splices(split(old), split(new))
    ]
