"""One turn that a code action started, seen as progress, prompts and a closing message."""

import contextlib
from dataclasses import dataclass

import anyio
from lsprotocol import types

from hermesd.core.entries import Answered, Diff, Noticed
from hermesd.core.errors import HermesError
from hermesd.core.events import CallStarted, Event
from hermesd.core.frontend import Peer, Permission, Question, Reply
from hermesd.core.text import clip
from hermesd.frontends.lsp.connection import LspConnection
from hermesd.frontends.lsp.hunks import PendingHunks
from hermesd.frontends.lsp.questions import Dialog, PendingQuestions
from hermesd.runtime.handle import SessionHandle
from hermesd.workspace import diffing

_PROGRESS_TIMEOUT_S = 5


@dataclass(eq=False)
class ActionTurn:
    session: SessionHandle
    peer: Peer
    _connection: LspConnection
    _hunks: PendingHunks
    _questions: PendingQuestions
    _place: types.Location
    answer: str = ""
    _has_progress: bool = False
    buffers = None  # The connection's buffers are found by its editor id, as they are for the editor's ACP sessions.

    async def begin_progress(self, title: str) -> None:
        with contextlib.suppress(HermesError), anyio.move_on_after(_PROGRESS_TIMEOUT_S):
            params = types.WorkDoneProgressCreateParams(self.session.id)
            await self._connection.request(types.WINDOW_WORK_DONE_PROGRESS_CREATE, params)
            self._has_progress = True
            self._progress(types.WorkDoneProgressBegin("hermesd", cancellable=True, message=title))

    def end_progress(self) -> None:
        self._progress(types.WorkDoneProgressEnd())

    def publish(self, event: Event) -> None:
        match event:
            case Answered(text):
                self.answer = text or self.answer
            case CallStarted(_, view):
                self._progress(types.WorkDoneProgressReport(cancellable=True, message=view.title))
            case Noticed(text, quiet=quiet):
                self._connection.show(text, types.MessageType.Info if quiet else types.MessageType.Warning)

    async def ask(self, request: Permission | Question) -> Reply:
        if isinstance(request, Question):
            if not request.choices:
                return Reply()
            dialog = Dialog(request.text, request.text, {choice: choice for choice in request.choices})
        elif self._hunks.can_show(request):
            return await self._hunks.review(request)
        else:
            diffs = await anyio.to_thread.run_sync(lambda: [_shown(diff) for diff in request.diffs])
            text = "\n".join([request.view.title, *diffs, *request.notes])
            dialog = Dialog(request.view.title, text, {option.name: option.id for option in request.options})
        self._progress(types.WorkDoneProgressReport(cancellable=True, message=f"Waiting for you: {dialog.title}"))
        try:
            return Reply(await self._questions.ask(dialog, self._place))
        finally:
            self._progress(types.WorkDoneProgressReport(cancellable=True, message=dialog.title))

    def _progress(self, value: object) -> None:
        if self._has_progress:
            self._connection.notify(types.PROGRESS, types.ProgressParams(self.session.id, value))


def _shown(diff: Diff) -> str:
    return f"{diff.path}\n{clip(diffing.unified(diff.old_text or '', diff.new_text), 20_000)}"
