"""Turns a session's events into lines: finished ones for the scrollback, and live ones for what still changes."""

from collections.abc import Sequence

from hermesd.chat.renderer import Renderer, finished_blocks
from hermesd.chat.text import short_path
from hermesd.client.dialogs import Dialog, PermissionDialog, left_to_show, plain_lines
from hermesd.client.events import CallChanged, ClientEvent
from hermesd.core.entries import CallView, Diff, Location, Noticed, Planned, Prompted, Resource, Text
from hermesd.core.extensions import Hunk
from hermesd.core.frontend import TextStreamed
from hermesd.core.text import count

_OUTPUT_LINES = 8
_LIVE_OUTPUT_LINES = 4
_LANDED_DIFF_LINES = 40
_LIVE_MARKDOWN_CHARS = 6000
_THOUGHT_CHARS = 400
_MARKS = {"completed": ("✓ ", "muted"), "in_progress": ("▸ ", "accent"), "pending": ("○ ", "none")}


class Transcript:
    def __init__(self, render: Renderer) -> None:
        self._render = render
        self._finished: list[str] = []
        self._last_kind = ""
        self._text = ""  # the part of the answer that is not printed yet
        self._unparsed = False
        self._live_text: tuple[tuple[str, int], list[str]] = ("", 0), []
        self._thought = ""
        self._calls: dict[str, CallChanged] = {}  # the open ones
        self._dialogs: dict[str, PermissionDialog] = {}  # the latest for each open call

    def take(self) -> list[str]:
        """Takes the lines finished since the last call."""
        if self._unparsed and (length := finished_blocks(self._text)):
            done, self._text = self._text[:length], self._text[length:]
            self._append("answer", self._render.markdown(done))
        lines, self._finished, self._unparsed = self._finished, [], False
        return lines

    def live(self, *, with_calls: bool) -> list[str]:
        render = self._render
        if self._live_text[0] != (key := (self._text, render.width)):
            tail = self._text[-_LIVE_MARKDOWN_CHARS:]
            self._live_text = key, render.markdown(tail) if tail == self._text else render.text((tail, "none"))
        lines = [*self._live_text[1]]
        if self._thought:
            lines += render.text((" ".join(self._thought.split()), "muted"), indent=2)[-2:]
        for call in self._calls.values():
            if with_calls and call.status == "in_progress":
                output = plain_lines(call.notes)[-_LIVE_OUTPUT_LINES:]
                lines.append(render.line(("● ", "accent"), (call.view.title, "none")))
                lines += [render.line((f"  {row}", "muted")) for row in output]
        return ["", *lines] if lines else []

    def update(self, event: ClientEvent) -> None:
        match event:
            case TextStreamed(text, thought=True):
                self._thought = (self._thought + text)[-_THOUGHT_CHARS:]
            case TextStreamed(text):
                self._text += text.replace("\r\n", "\n").replace("\r", "\\r")
                self._thought, self._unparsed = "", self._unparsed or "\n" in text
            case Prompted([Text(text)]):
                self.prompt(text)
            case Prompted([part]):
                name = short_path(part.uri.removeprefix("file://")) if isinstance(part, Resource) else "an image"
                self._add("attached", self._render.text((f"+ {name}", "muted"), indent=2))
            case CallChanged():
                self._end_text()
                self._calls[event.call_id] = event
                if event.ended:
                    self._end_call(self._calls.pop(event.call_id))
            case Planned(todos):
                rows = [(_MARKS[todo.status][0] + todo.content, _MARKS[todo.status][1]) for todo in todos]
                self._add("plan", [line for row in rows for line in self._render.text(row, indent=2)])
            case Noticed(text, quiet):
                self.note(text, "muted" if quiet else "warning")

    def prompt(self, text: str, mark: str = "❯") -> None:
        first, *rest = self._render.text((text, "user"), indent=2) or [""]
        self._add("prompt", [f"{self._render.line((mark, 'accent'))} {first[2:]}", *rest])

    def note(self, text: str, role: str = "muted") -> None:
        self._add("note", self._render.text((text, role)))

    def markdown(self, text: str) -> None:
        self._add("answer", self._render.markdown(text))

    def ask(self, dialog: Dialog) -> None:
        lines = self._render.text(("? ", "warning"), (dialog.title, "heading"))
        if isinstance(dialog, PermissionDialog):
            self._dialogs[dialog.request.call_id] = dialog
            lines += self._diffs(dialog.request.view, dialog.request.diffs, dialog.request.hunks)
            if dialog.request.view.kind == "switch_mode":  # A plan is prose, and each note is apart from the others.
                lines += [line for note in dialog.request.notes for line in ("", *self._render.markdown(note))]
            elif dialog.notes:
                lines += self._render.text(("\n".join(dialog.notes), "none"), indent=2)
            lines += self._render.text((dialog.reminder, "muted"), indent=2) if dialog.reminder else []
        self._add("question", lines)

    def answered(self, text: str) -> None:
        self._add("attached", self._render.text((f"↳ {text}", "accent"), indent=2))

    def end_turn(self) -> None:
        self._end_text()

    def abandon_calls(self) -> None:
        """Gives up on the open calls, once nothing more can be heard of them. Some outlast a turn."""
        for call in (call for call in self._calls.values() if call.status == "in_progress"):
            self._add("call", self._render.text(("? ", "warning"), (f"{call.view.title} (outcome unknown)", "none")))
        self._calls, self._dialogs = {}, {}

    def _end_text(self) -> None:
        text, self._text, self._thought = self._text, "", ""
        if text:
            self._append("answer", self._render.markdown(text))

    def _end_call(self, call: CallChanged) -> None:
        render, failed = self._render, call.status == "failed"
        left = left_to_show(call, self._dialogs.pop(call.call_id, None))
        if left is None or (call.view.plan and not failed):
            return  # The answer, or the plan itself, has said it all.
        output, diff = left[0], self._diffs(call.view, left[1])
        if (left_out := len(output) - _OUTPUT_LINES) > 1:
            output = [f"… {count(left_out, 'earlier line')}", *output[left_out:]]
        if (left_out := len(diff) - _LANDED_DIFF_LINES) > 1:
            diff[_LANDED_DIFF_LINES:] = [render.line((f"  … {count(left_out, 'more line')}; see /diff", "muted"))]
        lines = render.text(("✗ ", "error") if failed else ("✓ ", "ok"), (call.view.title, "none"))
        lines += [x for row in output for x in render.text((row[: render.width * 4], "muted"), indent=2)]
        self._add("call", lines + diff)

    def _diffs(self, view: CallView, diffs: Sequence[Diff], hunks: Sequence[Hunk] = ()) -> list[str]:
        """Renders diffs. Only with hunks is it known whether one holds the whole file, and so can be numbered."""
        lines, named = [], None
        for diff in diffs:
            path, old = diff.path, diff.old_text
            # The title is enough only where the call's location is that one file as a whole.
            if path != named and (len(diffs) > 1 or view.locations != (Location(path),)):
                lines += self._render.text((short_path(named := path), "heading"), indent=2)
            starts = [hunk.old_start for hunk in hunks if hunk.path == path]
            whole = bool(starts) and max(starts) <= (old or "").count("\n") + 2
            alone = sum(other.path == path for other in diffs) == 1
            lines += self._render.diff(old, diff.new_text, numbered=old is None or (whole and alone))
        return lines

    def _add(self, kind: str, lines: list[str]) -> None:
        self._end_text()
        self._append(kind, lines)

    def _append(self, kind: str, lines: list[str]) -> None:
        if lines:
            close = kind == "attached" or (kind == self._last_kind and kind in ("call", "note"))
            self._finished += lines if close else ["", *lines]
            self._last_kind = kind
