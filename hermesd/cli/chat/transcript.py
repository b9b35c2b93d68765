"""Turns a session's updates into lines: finished ones for the scrollback, and live ones for what still changes."""

from hermesd.cli.chat.painting import Painter, finished_blocks
from hermesd.cli.client import Json
from hermesd.cli.output import content_lines, short_path
from hermesd.cli.questions import Approval, Form
from hermesd.core.text import count

_OUTPUT_LINES = 8
_LIVE_OUTPUT_LINES = 4
_LANDED_DIFF_LINES = 40
_LIVE_MARKDOWN_CHARS = 6000
_THOUGHT_CHARS = 400
_MARKS = {"completed": ("✓ ", "muted"), "in_progress": ("▸ ", "accent"), "pending": ("○ ", "none")}


class Transcript:
    def __init__(self, painter: Painter) -> None:
        self._painter = painter
        self._finished: list[str] = []
        self._last_kind = ""
        self._text = ""  # the part of the answer that is not printed yet
        self._unparsed = False
        self._live_text: tuple[tuple[str, int], list[str]] = ("", 0), []
        self._thought = ""
        self._calls: dict[str, Json] = {}  # the open ones
        self._approvals: dict[str, Approval] = {}  # the latest for each open call

    def take(self) -> list[str]:
        """The lines finished since the last call."""
        if self._unparsed and (length := finished_blocks(self._text)):
            done, self._text = self._text[:length], self._text[length:]
            self._append("answer", self._painter.markdown(done))
        lines, self._finished, self._unparsed = self._finished, [], False
        return lines

    def live(self, *, with_calls: bool) -> list[str]:
        paint = self._painter
        if self._live_text[0] != (key := (self._text, paint.width)):
            tail = self._text[-_LIVE_MARKDOWN_CHARS:]
            self._live_text = key, paint.markdown(tail) if tail == self._text else paint.text((tail, "none"))
        lines = [*self._live_text[1]]
        if self._thought:
            lines += paint.text((" ".join(self._thought.split()), "muted"), indent=2)[-2:]
        for call in self._calls.values():
            if with_calls and call["status"] == "in_progress":
                output = content_lines(call.get("content", []))[-_LIVE_OUTPUT_LINES:]
                lines.append(paint.line(("● ", "accent"), (call["title"], "none")))
                lines += [paint.line((f"  {row}", "muted")) for row in output]
        return ["", *lines] if lines else []

    def update(self, update: Json) -> None:
        match update["sessionUpdate"]:
            case "agent_message_chunk":
                self._text += (text := update["content"]["text"].replace("\r\n", "\n").replace("\r", "\\r"))
                self._thought, self._unparsed = "", self._unparsed or "\n" in text
            case "agent_thought_chunk":
                self._thought = (self._thought + update["content"]["text"])[-_THOUGHT_CHARS:]
            case "user_message_chunk" if (block := update["content"])["type"] == "text":
                self.prompt(block["text"])
            case "user_message_chunk":
                uri = update["content"].get("resource", update["content"]).get("uri") or "an image"
                self._add(
                    "attached", self._painter.text((f"+ {short_path(uri.removeprefix('file://'))}", "muted"), indent=2)
                )
            case "tool_call" | "tool_call_update":
                self._end_text()
                call = self._calls.setdefault(update["toolCallId"], {"title": "", "kind": "other", "status": "pending"})
                call.update(update)
                if call["status"] in ("completed", "failed"):
                    self._end_call(self._calls.pop(call["toolCallId"]))
            case "plan":
                rows = [(*_MARKS[entry["status"]], entry["content"]) for entry in update["entries"]]
                self._add(
                    "plan", [x for mark, role, text in rows for x in self._painter.text((mark + text, role), indent=2)]
                )
            case "notice":
                self.note(update["title"], "muted" if update["severity"] == "info" else "warning")

    def prompt(self, text: str) -> None:
        first, *rest = self._painter.text((text, "user"), indent=2) or [""]
        self._add("prompt", [f"{self._painter.line(('❯', 'accent'))} {first[2:]}", *rest])

    def note(self, text: str, role: str = "muted") -> None:
        self._add("note", self._painter.text((text, role)))

    def markdown(self, text: str) -> None:
        self._add("answer", self._painter.markdown(text))

    def question(self, question: Approval | Form) -> None:
        paint = self._painter
        if isinstance(question, Form):
            self._add("question", paint.text(("? ", "warning"), (question.message, "heading")))
            return
        call = question.call
        self._approvals[call["toolCallId"]] = question
        lines = paint.text(("? ", "warning"), (call["title"], "heading"))
        lines += self._diffs(call, question.hunks)
        if notes := question.notes:
            lines += paint.text(("\n".join(notes), "none"), indent=2)
        self._add("question", lines)

    def answered(self, text: str) -> None:
        self._add("attached", self._painter.text((f"↳ {text}", "accent"), indent=2))

    def end_turn(self) -> None:
        self._end_text()
        for call in self._calls.values():
            self._add("call", self._painter.text(("? ", "warning"), (f"{call['title']} (outcome unknown)", "none")))
        self._calls, self._approvals = {}, {}

    def _end_text(self) -> None:
        text, self._text, self._thought = self._text, "", ""
        if text:
            self._append("answer", self._painter.markdown(text))

    def _end_call(self, call: Json) -> None:
        paint, failed = self._painter, call["status"] == "failed"
        approval = self._approvals.pop(call["toolCallId"], None)
        is_plan = call.get("_meta", {}).get("hermesd", {}).get("plan")
        if (approval and approval.advisory) or (is_plan and not failed):
            return  # The answer, or the plan itself, has said it all.
        lines = paint.text(("✗ ", "error") if failed else ("✓ ", "ok"), (call["title"], "none"))
        if (failed or call["kind"] == "execute") and not (approval and approval.refused):
            output = content_lines(call.get("content", []))
            if (left_out := len(output) - _OUTPUT_LINES) > 1:
                output = [f"… {count(left_out, 'earlier line')}", *output[left_out:]]
            lines += [x for row in output for x in paint.text((row[: paint.width * 4], "muted"), indent=2)]
        if not (approval and approval.hunks):
            diff = self._diffs(call, None)
            if (left_out := len(diff) - _LANDED_DIFF_LINES) > 1:
                diff[_LANDED_DIFF_LINES:] = [paint.line((f"  … {count(left_out, 'more line')}; see /diff", "muted"))]
            lines += diff
        self._add("call", lines)

    def _diffs(self, call: Json, hunks: list[Json] | None) -> list[str]:
        """Only with hunks is it known whether a diff holds the whole file, and so which lines it shows."""
        diffs = [item for item in call.get("content", []) if item["type"] == "diff"]
        lines, named = [], None
        for diff in diffs:
            path, old = diff["path"], diff.get("oldText")
            if path != named and (len(diffs) > 1 or not call["title"].count(short_path(path))):
                lines += self._painter.text((short_path(named := path), "heading"), indent=2)
            starts = [hunk["oldStart"] for hunk in hunks or () if hunk["path"] == path]
            whole = bool(starts) and max(starts) <= (old or "").count("\n") + 2
            alone = sum(other["path"] == path for other in diffs) == 1
            lines += self._painter.diff(old, diff["newText"], numbered=old is None or (whole and alone))
        return lines

    def _add(self, kind: str, lines: list[str]) -> None:
        self._end_text()
        self._append(kind, lines)

    def _append(self, kind: str, lines: list[str]) -> None:
        if lines:
            close = kind == "attached" or (kind == self._last_kind and kind in ("call", "note"))
            self._finished += lines if close else ["", *lines]
            self._last_kind = kind
