"""Questions that have no hunk to be shown at. Editors ask those in a dialog, which takes the keyboard."""

import asyncio
import itertools
from collections.abc import Callable

from lsprotocol import types
from msgspec import Struct

from hermesd.core.errors import Disconnected, HermesError
from hermesd.core.pause import Pause
from hermesd.core.text import one_line
from hermesd.frontends.lsp.connection import LspConnection

ANSWER = "hermesd.answer"
_LATER = "Decide later"


class Dialog(Struct, frozen=True):
    title: str
    text: str
    choices: dict[str, str]  # by label, the answer


class _Waiting(Struct):
    dialog: Dialog
    place: types.Location
    answer: asyncio.Future[str]
    on_show: bool = False


class PendingQuestions:
    """A dialog opens only when the user calls for it, since it would take what they are typing as its answer."""

    def __init__(self, connection: LspConnection, refresh_lenses: Callable[[], None]) -> None:
        self._connection = connection
        self._refresh_lenses = refresh_lenses
        self._waiting: dict[int, _Waiting] = {}
        self._numbers = itertools.count(1)

    async def ask(self, dialog: Dialog, place: types.Location) -> str | None:
        """Waits for an answer. `place` is where the turn began, and where the question gets its code lens."""
        if not self._connection.has_user:
            return dialog.choices.get(await self._show(dialog.text, list(dialog.choices)))
        waiting = _Waiting(dialog, place, asyncio.get_running_loop().create_future())
        self._waiting[number := next(self._numbers)] = waiting
        try:
            self._refresh_lenses()
            self._connection.show(f'Use the code action "Answer" for: {one_line(dialog.title, 60)}')
            return await waiting.answer
        finally:
            del self._waiting[number]
            self._refresh_lenses()

    async def open(self, number: int) -> None:
        """Shows the dialog. Enter or Space picks the first choice, so that answers nothing. Nor does closing it."""
        if (waiting := self._waiting.get(number)) is None:
            return self._connection.show("That question is no longer open.")
        if waiting.on_show:
            return None
        choices, pause, waiting.on_show = waiting.dialog.choices, Pause(), True
        try:
            while not waiting.answer.done():
                pause.restart()
                if (chosen := await self._show(waiting.dialog.text, [_LATER, *choices])) not in choices:
                    break
                if pause.over and not waiting.answer.done():  # Else it was the rest of a double click.
                    waiting.answer.set_result(choices[chosen])
        finally:
            waiting.on_show = False
        return None

    def lenses(self, uri: str) -> list[types.CodeLens]:
        places = (waiting.place for waiting in self._waiting.values())
        return [
            types.CodeLens(x.range, command) for x, command in zip(places, self.commands(), strict=True) if x.uri == uri
        ]

    def commands(self) -> list[types.Command]:
        return [
            types.Command(f"Answer: {one_line(waiting.dialog.title, 60)}", ANSWER, arguments=[number])
            for number, waiting in self._waiting.items()
        ]

    async def _show(self, text: str, labels: list[str]) -> str:
        """The label that was chosen, or an empty one."""
        actions = [types.MessageActionItem(label) for label in labels]
        params = types.ShowMessageRequestParams(types.MessageType.Info, f"hermesd: {text}", actions)
        try:
            chosen = await self._connection.request(types.WINDOW_SHOW_MESSAGE_REQUEST, params)
        except Disconnected:
            raise
        except HermesError:
            return ""
        return str(chosen.title) if chosen else ""
