"""Files as the user sees them, in the prompting editor or on disk, and the one route by which each is written."""

import asyncio
import os
import stat
from pathlib import Path
from weakref import WeakValueDictionary

from anyio import to_thread
from msgspec import Struct

from hermesd.core.errors import Disconnected, HermesError
from hermesd.core.frontend import Buffers
from hermesd.workspace import diffing, disk
from hermesd.workspace.content import Content
from hermesd.workspace.lines import to_lf

_MARK = "\ufeff"
_MAX_AGREED_FILES = 500


class Desk:
    """What all sessions share: the editors that report their open buffers, and a lock for each path."""

    def __init__(self) -> None:
        self.editors: dict[Buffers, str] = {}  # to the editor's id
        self._locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()

    def lock(self, real: Path) -> asyncio.Lock:
        return self._locks.setdefault(real, asyncio.Lock())


class View(Struct, frozen=True):
    path: Path
    real: Path
    content: Content | None  # what the user sees; None if there is no such file
    saved: Content | None  # what is on disk
    status: os.stat_result | None
    editor: Buffers | None = None
    buffer: str | None = None  # exactly as the editor gave it
    clash: str | None = None  # why the file cannot be edited just now

    @property
    def unsaved(self) -> bool:
        return self.content != self.saved

    @property
    def mode(self) -> int | None:
        return stat.S_IMODE(self.status.st_mode) if self.status else None


class Files:
    def __init__(self, desk: Desk, editor_id: str, buffers: Buffers | None) -> None:
        self.desk = desk
        self._editor_id = editor_id
        self._asked = buffers  # an editor that has to be asked for each file

    async def open(self, path: Path) -> View:
        view = await to_thread.run_sync(_on_disk, path)
        if view.saved and view.saved.text is None:
            return view
        paired = [buffers for buffers, editor_id in self.desk.editors.items() if editor_id == self._editor_id]
        editor = next(iter([buffers for buffers in paired if await buffers.read(path) is not None]), None)
        # Asked about a file in another encoding, editors fail or guess, and a wrong guess would look like typing.
        if editor is None and (view.saved is None or view.saved.encoding == "utf-8"):
            editor = self._asked
        if editor is None:
            return view
        buffer = await editor.read(path)
        if buffer is None or (buffer == "" and view.saved is None):
            return View(path, view.real, view.saved, view.saved, view.status, None if view.saved else editor)
        view = await to_thread.run_sync(_reconcile, view, editor, buffer)
        if editor is self._asked and len(editor.agreed) > _MAX_AGREED_FILES:
            del editor.agreed[next(iter(editor.agreed))]
        return view

    async def unsaved_paths(self) -> list[Path]:
        """Those of the prompting editor, where it reports its buffers."""
        paths = []
        for buffers in [buffers for buffers, editor_id in self.desk.editors.items() if editor_id == self._editor_id]:
            for path, agreed in list(buffers.agreed.items()):
                if (buffer := await buffers.read(path)) is not None and not _same(_plain(buffer), agreed):
                    paths.append(path)
        return paths

    async def check_editable(self, view: View) -> None:
        if view.clash:
            raise HermesError(view.clash)
        disk.check_writable(view.real, view.status)
        for buffers, editor_id in list(self.desk.editors.items()):
            if editor_id != self._editor_id and (buffer := await buffers.read(view.path)) is not None:
                on_disk = View(view.path, view.real, view.saved, view.saved, view.status)
                if (await to_thread.run_sync(_reconcile, on_disk, buffers, buffer)).unsaved:
                    raise HermesError(
                        f"{view.path} has unsaved changes in another editor, which this edit would collide with. "
                        "Ask the user to save or discard them there."
                    )

    async def write(self, view: View, content: Content | None, mode: int | None) -> View:
        """Returns the file as it then reads back."""
        editor = view.editor
        if editor and content and content.text is not None and self._goes_through(editor, view, content, mode):
            try:
                return await self._write_through(editor, view, content)
            except Disconnected:
                if (now := await self.open(view.path)).content != view.saved:
                    return now  # The editor saved something before it went.
        await to_thread.run_sync(disk.write, view.real, content.data if content else None, mode)
        if editor and view.buffer is not None:
            editor.agreed[view.real] = _plain(view.buffer)  # The buffer now lags until the editor reloads it.
        return await to_thread.run_sync(_on_disk, view.path)

    def note_changed_on_disk(self, real: Path, before: Content) -> None:
        """A buffer that still holds the earlier text merely lags, even if we never saw the two agree."""
        if self._asked and before.text is not None:
            self._asked.agreed.setdefault(real, to_lf(before.text))

    def _goes_through(self, editor: Buffers, view: View, content: Content, mode: int | None) -> bool:
        if not editor.can_write(view.path):
            return False
        if view.unsaved:
            return True
        if view.status is None:
            return editor is self._asked and mode is None and _is_plain(content)
        if view.status.st_nlink > 1:
            return False
        exact = view.saved is not None and view.buffer is not None and view.buffer.encode() == view.saved.data
        return exact or (editor is self._asked and _is_plain(content))

    async def _write_through(self, editor: Buffers, view: View, content: Content) -> View:
        text = content.text or ""
        if view.buffer:
            # The editor gets its own conventions back, and restores the file's when it saves.
            mark = _MARK if view.buffer.startswith(_MARK) else ""
            text = mark + (text if "\r" in view.buffer else to_lf(text))
        if view.status is None:
            view.real.parent.mkdir(parents=True, exist_ok=True)
        await editor.write(view.path, text, view.buffer)
        editor.agreed[view.real] = to_lf(view.saved.text or "") if view.saved else ""
        after = await self.open(view.path)
        saved = after.saved
        rewritten = saved and saved not in (view.saved, content) and not _is_plain(content)
        if saved and rewritten and _plain(saved.text or "") == _plain(text):
            # It saved the right text, but without the file's mark or line endings.
            await to_thread.run_sync(disk.write, view.real, content.data)
            return await self.open(view.path)
        return after


def _on_disk(path: Path) -> View:
    found = disk.read(path)
    saved = Content.decode(found[0]) if found else None
    return View(path, Path(os.path.realpath(path)), saved, saved, found[1] if found else None)


def _reconcile(view: View, editor: Buffers, buffer: str) -> View:
    """Decide what a buffer that differs from the disk means: typing, lagging, or both."""
    saved, text, clash = view.saved, _plain(buffer), None
    on_disk = to_lf(saved.text or "") if saved else ""
    agreed = editor.agreed.setdefault(view.real, on_disk)
    content = saved
    if saved and _same(text, on_disk):
        editor.agreed[view.real] = on_disk
    elif not _same(text, agreed):
        try:
            text = diffing.merge(agreed, text, on_disk)
        except diffing.Conflict:
            clash = (
                f"{view.path} has changed both on disk and, unsaved, in the editor, in the same place. "
                "Ask the user to save or reload it."
            )
        try:
            content = saved.with_text(diffing.with_endings_of(saved.text or "", text)) if saved else Content.new(text)
        except HermesError:
            content, clash = Content.new(text), f"{view.path} cannot be saved in its encoding. Ask the user to save it."
    return View(view.path, view.real, content, saved, view.status, editor, buffer, clash)


def _same(buffer: str, text: str) -> bool:
    """Vim shows a final newline whether or not the file has one."""
    return buffer == text or (not text.endswith("\n") and buffer == text + "\n")


def _plain(buffer: str) -> str:
    return to_lf(buffer.removeprefix(_MARK))


def _is_plain(content: Content) -> bool:
    """Whether every editor would save this text as exactly these bytes."""
    return content.encoding == "utf-8" and not content.mark and b"\r" not in content.data
