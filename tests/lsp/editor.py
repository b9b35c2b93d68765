"""An LSP editor on pytest-lsp's client, which checks the server against the specification. It holds buffers."""

import asyncio
import re

import pytest_lsp
from lsprotocol import types
from pygls.protocol import default_converter
from pytest_lsp.client import register_lsp_features

from tests.support.editor import WAIT_S

_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class LspEditor:
    def __init__(self):
        # lsprotocol takes an action that has a command for a bare command.
        converter = default_converter()
        converter.register_structure_hook(
            types.Command | types.CodeAction, lambda value, _: converter.structure(value, types.CodeAction)
        )
        self.client = pytest_lsp.LanguageClient(converter_factory=lambda: converter)
        register_lsp_features(self.client)
        self.texts, self.versions = {}, {}
        self.edits, self.questions = [], []
        self.choice = "Allow"  # the answer to window/showMessageRequest
        self.before_edit = lambda: None
        self.client.feature(types.WORKSPACE_APPLY_EDIT)(lambda params: self._apply(params.edit))

        @self.client.feature(types.WINDOW_SHOW_MESSAGE_REQUEST)
        async def answer(params):
            return await self.answer(params)

        self.client.feature(types.WORKSPACE_CODE_LENS_REFRESH)(lambda params: None)

    async def start(self, hermesd, identity, encoding, profile, name):
        await self.client.start_io(hermesd.program, "--lsp", env=hermesd.env | {"HERMESD_EDITOR_ID": identity})
        capabilities = pytest_lsp.client_capabilities(profile)
        if encoding:
            capabilities.general = types.GeneralClientCapabilities(position_encodings=[encoding])
            capabilities.workspace.workspace_edit.document_changes = True
        params = types.InitializeParams(capabilities=capabilities, root_uri=hermesd.project.as_uri())
        params.client_info = name and types.ClientInfo(name)
        self.hello = await self.client.initialize_session(params)
        self.encoding = self.hello.capabilities.position_encoding

    async def open(self, path, text=None):
        uri = path.as_uri()
        self.texts[uri], self.versions[uri] = path.read_bytes().decode() if text is None else text, 1
        item = types.TextDocumentItem(uri, "plaintext", 1, self.texts[uri])
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await self.lenses(path)  # Once this is answered, the server has the buffer.

    def text(self, path):
        return self.texts[path.as_uri()]

    def change(self, path, old, new):
        uri = path.as_uri()
        start = self.texts[uri].index(old)
        self._splice(uri, start, start + len(old), new)

    async def type(self, path, old, new):
        self.change(path, old, new)
        await self.lenses(path)

    async def save(self, path):
        path.write_bytes(self.text(path).encode())
        self.client.text_document_did_save(types.DidSaveTextDocumentParams(_named(path)))
        await self.lenses(path)

    async def lenses(self, path):
        return await self.client.text_document_code_lens_async(types.CodeLensParams(_named(path)))

    async def actions(self, path, line=0, diagnostics=(), only=None):
        context = types.CodeActionContext(list(diagnostics), only)
        found = await self.client.text_document_code_action_async(
            types.CodeActionParams(_named(path), at(line), context)
        )
        return {action.title.removeprefix("hermesd: "): action.command for action in found}

    async def execute(self, command, *more):
        params = types.ExecuteCommandParams(command.command, [*(command.arguments or ()), *more])
        await self.client.workspace_execute_command_async(params)

    def marks(self, path):
        return list(self.client.diagnostics.get(path.as_uri(), ()))

    async def until(self, check):
        async with asyncio.timeout(WAIT_S):
            while not (result := check()):
                await asyncio.sleep(0.01)
        return result

    async def shown(self, words):
        return await self.until(lambda: next((m.message for m in self.client.messages if words in m.message), None))

    async def answer(self, params):
        self.questions.append(params)
        return self.choice and types.MessageActionItem(self.choice)

    def _apply(self, edit):
        self.before_edit()
        self.edits.append(edit)
        documents = [(d.text_document.uri, d.text_document.version, d.edits) for d in edit.document_changes or ()]
        for uri, version, edits in documents or [(uri, None, edits) for uri, edits in edit.changes.items()]:
            if version not in (None, self.versions[uri]):
                return types.ApplyWorkspaceEditResult(False, "stale version")
            for item in reversed(edits):
                self._splice(uri, self._offset(uri, item.range.start), self._offset(uri, item.range.end), item.new_text)
        return types.ApplyWorkspaceEditResult(True)

    def _splice(self, uri, start, stop, new):
        span = types.Range(self._position(uri, start), self._position(uri, stop))
        self.texts[uri] = self.texts[uri][:start] + new + self.texts[uri][stop:]
        self.versions[uri] += 1
        document = types.VersionedTextDocumentIdentifier(self.versions[uri], uri)
        change = types.TextDocumentContentChangePartial(span, new)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def _position(self, uri, offset):
        *above, last = re.split(r"\r\n|\r|\n", self.texts[uri][:offset])
        codec, size = _UNITS[self.encoding]
        return types.Position(len(above), len(last.encode(codec)) // size)

    def _offset(self, uri, position):
        return max(n for n in range(len(self.texts[uri]) + 1) if self._position(uri, n) == position)


def at(line):
    return types.Range(types.Position(line, 0), types.Position(line, 0))


def _named(path):
    return types.TextDocumentIdentifier(path.as_uri())
