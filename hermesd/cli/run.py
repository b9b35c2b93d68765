"""`hermesd run`: one prompt, with the answer on stdout and everything else on stderr."""

import codecs
import contextlib
import os
import select
import signal
import sys
import termios
import tty
from typing import Any

import click

from hermesd.cli.client import AUTH_REQUIRED, Client, Json, Refused
from hermesd.cli.opening import Wanted, connect, earlier_session, open_session, session_options, text_prompt
from hermesd.cli.output import content_lines, json_option, say, say_diff, say_json, short_path
from hermesd.cli.questions import Approval, Form, Unclear, question_of
from hermesd.core.pause import PAUSE_S

EXIT_ERROR, EXIT_REFUSED, EXIT_LIMIT, EXIT_NO_MODEL, EXIT_CANCELLED = 1, 3, 4, 5, 130
_LAST_LINES = 12
_PASTE_S = 0.05  # The lines of a paste come closer together than this.
_UNATTENDED = "Nobody is there to approve anything in this run. Do what you can without it, and say what is left."
STOPS = {
    "cancelled": "Cancelled.",
    "max_tokens": "Stopped: the reply reached the model's output limit.",
    "max_turn_requests": "Stopped: the turn reached a limit.",
    "refusal": "Stopped: the model refused.",
}


@click.command()
@click.argument("prompt", nargs=-1)
@session_options
@json_option
def run(prompt: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run one PROMPT in the current folder. With none it is read from stdin; a last word of - appends stdin.

    Exit codes: 0 done, 1 error, 2 bad usage, 3 a call was refused, 4 a limit was reached, 5 no model, 130 cancelled.
    """
    interactive = sys.stdin.isatty() and sys.stderr.isatty()
    text = _prompt_text(prompt, interactive)
    watcher = Watcher(interactive=interactive, quiet=as_json)
    report: Json = {"sessionId": None, "stopReason": None, "error": None}
    # The daemon would go on with the turn after `timeout` or a closed terminal had ended this process.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        _converse(Wanted(**options), text, watcher, report)
        if stop := STOPS.get(report["stopReason"]):
            say(stop, err=True, fg="yellow")
            code = EXIT_CANCELLED if report["stopReason"] == "cancelled" else EXIT_LIMIT
        else:
            code = EXIT_REFUSED if watcher.refused else 0
    except KeyboardInterrupt:
        report["stopReason"], code = "cancelled", EXIT_CANCELLED
    except Refused as error:
        watcher.end_line()
        say(f"Error: {error.message}", err=True, fg="red")
        report["error"], code = error.message, EXIT_NO_MODEL if error.code == AUTH_REQUIRED else EXIT_ERROR
    if as_json:
        say_json(report | watcher.summary())
    sys.exit(code)


def _prompt_text(words: tuple[str, ...], interactive: bool) -> str:
    text = " ".join(words)
    if not words and interactive:
        text = click.prompt("Prompt", err=True)
    elif words[-1:] in ((), ("-",)):
        data = sys.stdin.buffer.read()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        piped = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
        text = "\n\n".join(filter(None, (" ".join(words[:-1]), piped)))
    if not text.strip():
        raise click.UsageError("The prompt is empty.")
    return text


def _converse(wanted: Wanted, text: str, watcher: "Watcher", report: Json) -> None:
    client = connect(wanted)
    row = earlier_session(client, wanted)
    # Attaching would draw the turn's open question here, where it might be refused unseen.
    if row and "_meta" in row:
        raise Refused(f"That session is in a turn. `hermesd chat --session {row['sessionId']}` follows it.")
    opened = open_session(client, row, wanted, replay=False, interactive=watcher.interactive)
    report["sessionId"] = session = opened["sessionId"]
    if wanted.worktree and watcher.follow(client, session, "/worktree", aside=True) != "end_turn":
        raise KeyboardInterrupt
    try:
        report["stopReason"] = watcher.follow(client, session, text, aside=False)
    finally:
        if wanted.worktree and report["stopReason"] != "end_turn":
            watcher.end_line()
            say(f'The worktree stays. To merge it: hermesd run --session {session} "/worktree merge"', err=True)
    if wanted.worktree and report["stopReason"] == "end_turn":
        report["stopReason"] = watcher.follow(client, session, "/worktree merge", aside=True)


class Watcher:
    """Shows a turn, and answers what it asks."""

    def __init__(self, *, interactive: bool, quiet: bool) -> None:
        self.interactive = interactive
        self.refused: list[str] = []
        self._quiet = quiet
        self._aside = False
        self._text: list[str] = []
        self._calls: dict[str, Json] = {}
        self._approvals: dict[str, Approval] = {}  # the latest for each call
        self._notices: list[str] = []
        self._usage: Json | None = None
        self._mid_line = False

    def follow(self, client: Client, session: str, text: str, *, aside: bool) -> str:
        """The reply to an aside is no part of the answer."""
        client.on_update, client.on_request, self._aside = self.show, self.answer, aside
        number = client.start("session/prompt", sessionId=session, prompt=text_prompt(text))
        try:
            reply = client.wait(number)
        except (KeyboardInterrupt, click.Abort):
            client.notify("session/cancel", sessionId=session)
            client.on_request = lambda *_: {"outcome": {"outcome": "cancelled"}}
            reply = client.wait(number)
        except OSError:  # Nobody reads the output any more.
            with contextlib.suppress(Refused):
                client.on_message = lambda _: None
                client.notify("session/cancel", sessionId=session)
                client.wait(number)
            raise
        self.end_line()
        return str(reply["stopReason"])

    def summary(self) -> Json:
        calls = [{name: call.get(name) for name in ("title", "kind", "status")} for call in self._calls.values()]
        return {
            "text": "".join(self._text),
            "toolCalls": calls,
            "refused": self.refused,
            "notices": self._notices,
            "usage": self._usage,
        }

    def end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            say("")

    def show(self, update: Json) -> None:
        match update["sessionUpdate"]:
            case "agent_message_chunk" if self._aside:
                self._notices.append(update["content"]["text"])
                say(update["content"]["text"], err=True)
            case "agent_message_chunk":
                self._text.append(text := update["content"]["text"])
                if text and not self._quiet:
                    self._mid_line = not text.endswith("\n")
                    say(text, nl=False)
            case "tool_call" | "tool_call_update":
                if self._text and not self._aside and not self._text[-1].endswith("\n"):
                    self._text.append("\n")
                call = self._calls.setdefault(update["toolCallId"], {})
                call.update(update)
                if update.get("status") in ("completed", "failed") and not self._quiet:
                    self._show_call(call)
            case "notice":
                self._notices.append(update["title"])
                self.end_line()
                say(update["title"], err=True, fg="yellow" if update["severity"] != "info" else None)
            case "usage_update":
                self._usage = {name: update.get(name) for name in ("used", "size", "cost")}

    def answer(self, method: str, params: Json) -> Json:
        self.end_line()
        question = question_of(method, params)
        if isinstance(question, Form):
            if not self.interactive:
                return {"action": "decline"}
            say(f"\n{question.message}", err=True, bold=True)
            return _ask(question)
        call = question.call
        self._approvals[call["toolCallId"]] = question
        if self.interactive or not question.advisory:
            say(f"\n{call['title']}", err=True, bold=True)
            _show_diffs(call["content"])
            _show_lines(question.notes)
        if self.interactive:
            reply = _ask(question)
        else:
            reply = question.choose("n", "" if question.advisory else _UNATTENDED)
            reply["_meta"]["hermesd"]["unattended"] = True
        if question.refused and not question.advisory:
            self.refused.append(call["title"])
            if not self.interactive:
                say("Refused, with no terminal to ask on. --mode chooses what runs unasked.", err=True, fg="yellow")
        return reply

    def _show_call(self, call: Json) -> None:
        self.end_line()
        failed, approval = call["status"] == "failed", self._approvals.get(call["toolCallId"])
        if approval and approval.advisory:
            return
        say(f"{'✗' if failed else '✓'} {call['title']}", err=True, fg="red" if failed else None, dim=not failed)
        if not (approval and approval.hunks):
            _show_diffs(call.get("content", []))
        if (failed or call["kind"] == "execute") and not (approval and approval.refused):
            _show_lines(content_lines(call.get("content", []))[-_LAST_LINES:], dim=True)


def _show_diffs(content: list[Json]) -> None:
    for item in content:
        if item["type"] == "diff":
            say_diff(short_path(item["path"]), item.get("oldText"), item["newText"])


def _show_lines(lines: list[str], **style: Any) -> None:
    for line in lines:
        say(f"  {line}", err=True, **style)


def _ask(question: Approval | Form) -> Json:
    while True:
        if question.choices:
            between = "  " if isinstance(question, Approval) else "\n"
            say(between.join(f"[{key}] {name}" for key, name in question.choices.items()), err=True, fg="cyan")
        early = _discard_input(PAUSE_S)
        label = question.label if isinstance(question, Form) else "/".join(question.choices) + ", then any remark"
        say(f"{label}: ", err=True, nl=False)
        if not (line := sys.stdin.buffer.readline()):
            raise click.Abort
        try:
            if early[-1:] not in b"\r\n":
                raise Unclear("That line began before the question, so it is no answer. Type the answer now.")
            if _discard_input(_PASTE_S):
                raise Unclear("An answer is one line, and that was several.")
            if reply := question.answer(line.decode(errors="replace")):
                return reply
        except Unclear as unclear:
            say(str(unclear), err=True, fg="yellow")


def _discard_input(quiet_s: float) -> bytes:
    """Takes what has been typed, half a line included, and all that follows until no key comes for so long."""
    discarded, settings = b"", termios.tcgetattr(sys.stdin)
    try:
        tty.setcbreak(sys.stdin, termios.TCSANOW)
        while select.select([sys.stdin], [], [], quiet_s)[0] and (keys := os.read(sys.stdin.fileno(), 4096)):
            discarded += keys
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, settings)
    return discarded
