"""The code actions: what is offered, the prompt that each one sends, and how its turn is shown."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio
from lsprotocol import types

from hermesd.core.entries import Answered, Diff, Noticed, Part, Resource, Text
from hermesd.core.errors import HermesError
from hermesd.core.frontend import CallStarted, Event, Peer, Permission, Question, Reply
from hermesd.core.text import clip, one_line
from hermesd.frontends.lsp.connection import LspConnection
from hermesd.frontends.lsp.hunks import SOURCE, PendingHunks
from hermesd.frontends.lsp.questions import Dialog, PendingQuestions
from hermesd.languages.positions import Positions
from hermesd.runtime.handle import SessionHandle
from hermesd.workspace import diffing

RUN = "hermesd.run"

TaskName = Literal["fix", "comment", "explain", "document", "tests"]

_AROUND_LINES = 40
_COMMENT = re.compile(r"(?:#|//|--|/\*|<!--|;|%|^\s*[*\"])\W*\bhermes:\s*(\S.*?)\s*(?:\*/|-->)?\s*$")
_TASKS = {
    "fix": "Fix this problem in {place}: {detail}",
    "comment": "Do what the `hermes:` comment in {place} asks, then remove that comment. It says: {detail}",
    "explain": "Explain the code in {place}, briefly. Change nothing.",
    "document": "Document the code in {place}, in the style of the project. Do not change what it does.",
    "tests": "Write tests for the code in {place}, where and how this project writes its tests.",
}
_FIND_AND_FIX = "Find and fix the problem in {place}. If there is none, say so and change nothing."
_GENERAL = {"explain": "Explain this", "document": "Document this", "tests": "Write tests for this"}
_PROGRESS_TIMEOUT_S = 5


def offered(params: types.CodeActionParams, text: Positions) -> list[types.CodeAction]:
    def action(title: str, kind: str, task: str, span: types.Range, detail: str = "") -> types.CodeAction:
        # A selection of whole lines ends at the start of the next one.
        last = span.end.line - (span.end.character == 0 and span.end.line > span.start.line)
        arguments = [task, params.text_document.uri, span.start.line, last, detail]
        return types.CodeAction(f"hermesd: {title}", kind=kind, command=types.Command(title, RUN, arguments=arguments))

    actions = []
    for diagnostic in params.context.diagnostics:
        if diagnostic.source != SOURCE:
            message = str(diagnostic.message)
            detail = f"{message} ({diagnostic.source})" if diagnostic.source else message
            actions.append(action(f"Fix: {one_line(message, 60)}", "quickfix", "fix", diagnostic.range, detail))
            actions[-1].diagnostics = [diagnostic]
    # Some editors, Neovim among them, tell each server only of its own diagnostics.
    fix_unnamed = [] if actions else [action("Fix the problem here", "quickfix", "fix", params.range)]
    if comment := _COMMENT.search(text.line(params.range.start.line)[:2000]):
        actions.append(
            action(f"Carry out: {one_line(comment[1], 60)}", "quickfix", "comment", params.range, comment[1])
        )
    return actions + fix_unnamed + [action(title, "refactor", task, params.range) for task, title in _GENERAL.items()]


def prompt(task: str, path: Path, name: str, first: int, last: int, detail: str, text: Positions | None) -> list[Part]:
    place = f"{name}, line {first + 1}" if first == last else f"{name}, lines {first + 1}-{last + 1}"
    template = _FIND_AND_FIX if task == "fix" and not detail else _TASKS[task]
    parts: list[Part] = [Text(template.format(place=place, detail=detail))]
    if text:
        start, stop = max(first - _AROUND_LINES, 0), min(last + _AROUND_LINES + 1, text.line_count)
        whole = (start, stop) == (0, text.line_count)
        uri = path.as_uri() + ("" if whole else f"#L{start + 1}-L{stop}")
        parts.append(Resource(uri, "\n".join(map(text.line, range(start, stop)))))
    return parts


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
