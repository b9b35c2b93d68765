"""Serves one LSP connection."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import anyio
import msgspec
from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from hermesd import __version__
from hermesd.core.entries import Part, Spec
from hermesd.core.errors import HermesError
from hermesd.core.frontend import Peer
from hermesd.core.tasks import Tasks
from hermesd.core.text import one_line
from hermesd.frontends.lsp import actions
from hermesd.frontends.lsp.buffers import OpenBuffers
from hermesd.frontends.lsp.connection import LspConnection
from hermesd.frontends.lsp.hunks import ACCEPT, REJECT, PendingHunks
from hermesd.frontends.lsp.questions import ANSWER, PendingQuestions
from hermesd.languages import problems
from hermesd.languages.positions import Positions, path_of
from hermesd.runtime.facade import Runtime
from hermesd.runtime.handle import FindProblems
from hermesd.workspace import git

_CANCEL = "hermesd.cancel"
_Line = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _HunkAnswer(msgspec.Struct, array_like=True):
    review: int
    hunk: str | None = None
    reason: str = ""


async def serve(runtime: Runtime, peer: Peer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await _LspServer(runtime, peer, LspConnection(reader, writer)).run()


class _LspServer:
    def __init__(self, runtime: Runtime, peer: Peer, connection: LspConnection) -> None:
        self._runtime = runtime
        self._peer = peer
        self._connection = connection
        self._tasks = Tasks()
        self._buffers = OpenBuffers(connection, self._tasks)
        self._hunks = PendingHunks(connection, self._buffers, self._refresh_lenses)
        self._questions = PendingQuestions(connection, self._refresh_lenses)
        self._turns: dict[str, actions.ActionTurn] = {}
        self._folders: list[Path] = []
        self._shows_progress = self._refreshes_lenses = False
        handlers: dict[str, Callable[[Any], object]] = {
            types.INITIALIZE: self._initialize,
            types.SHUTDOWN: lambda _: None,
            types.TEXT_DOCUMENT_DID_OPEN: self._opened,
            types.TEXT_DOCUMENT_DID_CHANGE: self._changed,
            types.TEXT_DOCUMENT_DID_SAVE: lambda params: self._buffers.saved(params.text_document.uri),
            "hermesd/unmodified": lambda params: self._buffers.unmodified(params.uri),
            types.TEXT_DOCUMENT_DID_CLOSE: lambda params: self._closed(params.text_document.uri),
            types.TEXT_DOCUMENT_CODE_ACTION: self._code_actions,
            types.TEXT_DOCUMENT_CODE_LENS: lambda params: self._lenses(params.text_document.uri),
            types.WORKSPACE_EXECUTE_COMMAND: self._execute,
            types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS: self._folders_changed,
            types.WINDOW_WORK_DONE_PROGRESS_CANCEL: lambda params: self._cancel(params.token),
        }
        connection.handle(handlers, self._lose_track)

    async def run(self) -> None:
        try:
            with self._runtime.editing(self._peer, self._buffers):
                await self._connection.listen()
        finally:
            with anyio.CancelScope(shield=True):
                await self._tasks.stop()

    def _initialize(self, params: object) -> dict[str, object]:
        offered, buffers = _at(params, "capabilities"), self._buffers
        encodings = _listed(_at(offered, "general", "positionEncodings"))
        buffers.encoding = next((x for x in encodings if x in ("utf-8", "utf-16", "utf-32")), "utf-16")
        buffers.can_edit = _at(offered, "workspace", "applyEdit") is True
        buffers.versioned = _at(offered, "workspace", "workspaceEdit", "documentChanges") is True
        self._shows_progress = _at(offered, "window", "workDoneProgress") is True
        self._refreshes_lenses = _at(offered, "workspace", "codeLens", "refreshSupport") is True
        self._connection.has_user = None not in (_at(params, "clientInfo"), _at(offered, "textDocument", "codeAction"))
        uris = [_at(folder, "uri") for folder in _listed(_at(params, "workspaceFolders"))] or [_at(params, "rootUri")]
        self._folders = [path for uri in uris if (path := path_of(str(uri)))]
        capabilities = {
            "positionEncoding": buffers.encoding,
            "textDocumentSync": {"openClose": True, "change": types.TextDocumentSyncKind.Incremental, "save": True},
            "codeActionProvider": {"codeActionKinds": ["quickfix", "refactor"]},
            "codeLensProvider": {"resolveProvider": False},
            "executeCommandProvider": {"commands": [actions.RUN, ACCEPT, REJECT, ANSWER, _CANCEL]},
            "workspace": {"workspaceFolders": {"supported": True, "changeNotifications": True}},
        }
        return {"capabilities": capabilities, "serverInfo": {"name": "hermesd", "version": __version__}}

    def _folders_changed(self, params: types.DidChangeWorkspaceFoldersParams) -> None:
        removed = {path_of(folder.uri) for folder in params.event.removed}
        added = (path_of(folder.uri) for folder in params.event.added)
        self._folders = [folder for folder in (*self._folders, *added) if folder and folder not in removed]

    def _opened(self, params: types.DidOpenTextDocumentParams) -> None:
        self._buffers.opened(params.text_document)
        self._hunks.show()

    def _closed(self, uri: str) -> None:
        self._buffers.closed(uri)
        self._hunks.show()

    def _lose_track(self, uri: str) -> None:
        self._closed(uri)
        self._connection.show(f"A change to {uri} was unreadable. Save and reopen it.", types.MessageType.Warning)

    def _changed(self, params: types.DidChangeTextDocumentParams) -> None:
        self._buffers.changed(params)
        self._hunks.show()

    def _lenses(self, uri: str) -> list[types.CodeLens]:
        return self._hunks.lenses(uri) + self._questions.lenses(uri)

    def _code_actions(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        """Lists the actions. Answers come last, so that none takes the place of one that the user picks by habit."""
        document = self._buffers.document(path_of(params.text_document.uri))
        found = actions.offered(params, Positions(document.text, self._buffers.encoding)) if document else []
        stop = [types.Command("Stop", _CANCEL)] if self._turns else []
        for command in (*self._questions.commands(), *self._hunks.commands(params), *stop):
            found.append(types.CodeAction(f"hermesd: {command.title}", kind="quickfix", command=command))
        return [action for action in found if not params.context.only or action.kind in params.context.only]

    def _execute(self, params: types.ExecuteCommandParams) -> None:
        """Returns at once: a turn takes longer than an editor waits."""
        try:
            if params.command == actions.RUN:
                request = msgspec.convert(params.arguments, tuple[actions.TaskName, str, _Line, _Line, str])
                self._tasks.start(self._work(*request))
            elif params.command in (ACCEPT, REJECT):
                decision = msgspec.convert(params.arguments, _HunkAnswer)
                self._hunks.decide(params.command == ACCEPT, decision.review, decision.hunk, decision.reason)
            elif params.command == ANSWER:
                self._tasks.start(self._questions.open(*msgspec.convert(params.arguments, tuple[int])))
            elif params.command == _CANCEL:
                self._cancel(None)
            else:
                raise JsonRpcInvalidParams(f"hermesd has no command {params.command}.")
        except msgspec.ValidationError as error:
            raise JsonRpcInvalidParams(f"Bad arguments for {params.command}: {error}") from None

    def _cancel(self, token: int | str | None) -> None:
        for name, turn in self._turns.items():
            if token in (None, name):
                turn.session.cancel()

    def _refresh_lenses(self) -> None:
        if self._connection.open and self._refreshes_lenses:
            self._tasks.start(self._connection.request(types.WORKSPACE_CODE_LENS_REFRESH))

    async def _work(self, name: actions.TaskName, uri: str, first: int, last: int, detail: str) -> None:
        path, turn = path_of(uri), None
        try:
            if path is None:
                raise HermesError("Save this buffer to a file first.")
            holding = [folder for folder in self._folders if path.is_relative_to(folder)]
            root = max(holding, key=lambda folder: len(folder.parts), default=git.work_tree(path.parent) or path.parent)
            document = self._buffers.document(path)
            text = Positions(document.text, self._buffers.encoding) if document else None
            # Nobody follows the session after its one turn, so nothing may go on in the background.
            session = await self._runtime.create(self._peer, Spec(str(root), withheld=("subagents",)))
            place = types.Location(uri, types.Range(types.Position(first, 0), types.Position(first, 0)))
            turn = actions.ActionTurn(session, self._peer, self._connection, self._hunks, self._questions, place)
            await session.attach(turn)
            if self._shows_progress:
                await turn.begin_progress(one_line(f"{name.capitalize()} {detail}", 60))
            self._turns[session.id] = turn

            async def write_prompt(find_problems: FindProblems) -> list[Part]:
                said = detail
                if name == "fix" and text and not detail:
                    said = problems.listing(await find_problems(path, text.text, range(first + 1, last + 2)))
                return actions.prompt(name, path, str(path.relative_to(root)), first, last, said, text)

            reason = await session.prompt_about_code(turn, write_prompt)
            self._connection.show("Stopped." if reason == "cancelled" else turn.answer or "Done.")
        except HermesError as error:
            self._connection.show(str(error), types.MessageType.Error)
        finally:
            if turn:
                turn.end_progress()
                turn.session.detach(turn)
                self._turns.pop(turn.session.id, None)


def _at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
