"""One turn that a code action started, seen as progress, prompts and a closing message."""

import contextlib

import anyio
from anyio import to_thread
from lsprotocol import types

from hermesd.agent.session import Session
from hermesd.core.entries import Answered, Diff, Noticed
from hermesd.core.errors import Disconnected, HermesError
from hermesd.core.events import CallStarted, Event
from hermesd.core.frontend import Peer, Permission, Question, Reply
from hermesd.core.text import clip
from hermesd.lsp.hunks import PendingHunks
from hermesd.lsp.link import Link
from hermesd.workspace import diffing

_PROGRESS_TIMEOUT_S = 5


class Task:
    buffers = None  # The connection's buffers are found by its editor id, as they are for the editor's ACP sessions.

    def __init__(self, session: Session, peer: Peer, link: Link, hunks: PendingHunks) -> None:
        self.session = session
        self.peer = peer
        self.answer = ""
        self._link = link
        self._hunks = hunks
        self._has_progress = False

    async def begin_progress(self, title: str) -> None:
        with contextlib.suppress(HermesError), anyio.move_on_after(_PROGRESS_TIMEOUT_S):
            await self._link.request(
                types.WINDOW_WORK_DONE_PROGRESS_CREATE, types.WorkDoneProgressCreateParams(self.session.id)
            )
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
                self._link.show(f"hermesd: {text}", types.MessageType.Info if quiet else types.MessageType.Warning)

    async def ask(self, request: Permission | Question) -> Reply:
        if isinstance(request, Question):
            return Reply(await self._choose(request.text, {c: c for c in request.choices}) if request.choices else None)
        if self._hunks.can_show(request):
            return await self._hunks.review(request)
        diffs = await to_thread.run_sync(lambda: [_shown(diff) for diff in request.diffs])
        text = "\n".join([request.view.title, *diffs, *request.notes])
        return Reply(await self._choose(text, {option.name: option.id for option in request.options}))

    async def _choose(self, text: str, choices: dict[str, str]) -> str | None:
        actions = [types.MessageActionItem(title) for title in choices]
        params = types.ShowMessageRequestParams(types.MessageType.Info, f"hermesd: {text}", actions)
        try:
            chosen = await self._link.request(types.WINDOW_SHOW_MESSAGE_REQUEST, params)
        except Disconnected:
            raise
        except HermesError:
            return None
        return choices.get(chosen.title) if chosen else None

    def _progress(self, value: object) -> None:
        if self._has_progress:
            self._link.notify(types.PROGRESS, types.ProgressParams(self.session.id, value))


def _shown(diff: Diff) -> str:
    return f"{diff.path}\n{clip(diffing.unified(diff.old_text or '', diff.new_text), 20_000)}"
