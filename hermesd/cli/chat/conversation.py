"""The chat's side of a session: what a typed line means, and what the daemon has said. It draws nothing."""

import contextlib
import os
import time
from collections.abc import Callable
from itertools import islice, pairwise

from hermesd.cli.chat.completion import mentions
from hermesd.cli.chat.transcript import Transcript
from hermesd.cli.client import Client, Gone, Json, Refused
from hermesd.cli.opening import CAPABILITIES, MODES, Wanted, connect, earlier_session, open_session, text_prompt
from hermesd.cli.questions import Approval, Form, question_of
from hermesd.cli.run import STOPS
from hermesd.cli.sessions import listed, update_time
from hermesd.core.text import count, one_line

OWN_COMMANDS = {
    "new": "Start a new session",
    "resume": "List this folder's sessions, or open one by its number or id",
    "quit": "Leave the chat",
}
_KEYS = """\
Enter sends, also during a turn. Alt-Enter or Ctrl-J starts a new line. Tab completes; `@path` attaches a file.
Ctrl-C cancels the turn. Shift-Tab changes the mode. Up and Ctrl-R search the history. Ctrl-D leaves."""
_REPLAYED_PROMPTS = 20
_LISTED_SESSIONS = 20


class Conversation:
    def __init__(self, transcript: Transcript, wanted: Wanted) -> None:
        self.transcript = transcript
        self.client: Client | None = None
        self.session = ""
        self.used = False  # whether the session holds anything to come back to
        self.commands = dict(OWN_COMMANDS)
        self.options: dict[str, Json] = {}
        self.usage: Json = {}
        self.questions: dict[int | str, Approval | Form] = {}  # by request id; the first is on show
        self.steered: list[str] = []  # sent during the turn, and yet to join it
        self.held: list[str] = []  # to send once the turn has ended
        self.returned: list[str] = []  # never sent, so they go back to the input
        self.started_at: float | None = None
        self.cancelling = False
        self._wanted = wanted
        self._prompting = False
        self._callbacks: dict[int, Callable[[Json], None]] = {}
        self._offered: list[str] = []

    @property
    def busy(self) -> bool:
        return self.started_at is not None

    @property
    def question(self) -> Approval | Form | None:
        return next(iter(self.questions.values()), None)

    def setting(self, name: str) -> str:
        return str(self.options.get(name, {}).get("currentValue", ""))

    def arguments(self, command: str) -> list[str]:
        return [choice["value"] for choice in self.options.get(command, {}).get("options", ())]

    def open(self, wanted: Wanted, *, replay: bool = True) -> None:
        """Blocks. Each session gets its own connection, so that nothing arrives from the one before."""
        client, early = connect(wanted, CAPABILITIES | {"_meta": {"hermesd": {}}}), list[Json]()
        client.on_message = early.append
        try:
            row = earlier_session(client, wanted)
            opened = open_session(client, row, wanted, replay=replay, interactive=True)
            if wanted.worktree:
                client.request("session/prompt", sessionId=opened["sessionId"], prompt=text_prompt("/worktree"))
        except BaseException:
            client.close()
            raise
        self.disconnect()
        self.client, self.session, self.usage, self.used = client, opened["sessionId"], {}, bool(row or wanted.worktree)
        if row and replay:
            self.transcript.note(f"Continuing: {row['title'] or 'an empty session'}")
        kinds = [message.get("params", {}).get("update", {}).get("sessionUpdate") for message in early]
        prompts = [at for at, kind in enumerate(kinds) if kind == "user_message_chunk"]
        if left_out := prompts[:-_REPLAYED_PROMPTS]:
            del early[: prompts[len(left_out)]]
            self.transcript.note(f"… {count(len(left_out), 'earlier message')}: hermesd sessions show {self.session}")
        for message in early:
            self._hear(message)
        if not self.busy:
            self.transcript.end_turn()
        self.options = {option["id"]: option for option in opened["configOptions"]}
        client.on_message = self._hear

    def disconnect(self) -> None:
        if self.client:
            self.client.close()
        self.client, self._callbacks, self._prompting = None, {}, False
        self.returned += [*self.steered, *self.held]
        self.steered, self.held = [], []
        self._end_turn()

    def submit(self, text: str) -> Callable[[], None] | None:
        """Act on a message. What would block is returned, to be run with the terminal back to normal."""
        name, _, argument = text.removeprefix("/").partition(" ") if text.startswith("/") else ("", "", "")
        if name in ("new", "resume") or self.client is None:
            return lambda: self._change_session(name, argument.strip(), text)
        if not self.busy:
            self._prompt(text)
        elif name in self.options and argument:
            self.transcript.prompt(text)
            self.configure(name, argument.strip())
        elif name in self.commands or self.cancelling:
            self.held.append(text)
        else:
            self.steered.append(text)
            self._start("_hermesd/steer", lambda reply: self._steering_answered(text, reply), prompt=self._blocks(text))
        return None

    def answer(self, line: str) -> None:
        """Raises Unclear."""
        number, question = next(iter(self.questions.items()))
        meaning = question.choices.get(line, line or "(nothing)")
        reply = question.answer(line)
        self.transcript.answered(meaning)
        if reply and self.client:
            self.client.reply(number, reply)
            self._withdraw(number)

    def cancel(self) -> None:
        if self.client:
            self.cancelling = True
            self.returned += self.held
            self.held = []
            self.client.notify("session/cancel", sessionId=self.session)

    def configure(self, name: str, value: str) -> None:
        self._start("session/set_config_option", self._report_error, configId=name, value=value)

    def next_mode(self) -> None:
        """Never `auto`: passing through it during a turn would let commands run."""
        cycle = [mode for mode in MODES if mode != "auto"]
        self.configure("mode", dict(pairwise(cycle)).get(self.setting("mode"), cycle[0]))

    def lose(self, error: Refused) -> None:
        if isinstance(error, Gone):
            self.disconnect()
            self.transcript.note("The daemon stopped. Finished steps are saved; your next message starts it.", "error")
        else:
            self.transcript.note(error.message, "error")

    def _change_session(self, name: str, argument: str, text: str) -> None:
        was_busy = self.busy
        if name == "resume" and not argument:
            self.transcript.prompt(text)
            self._list_sessions()
            return
        if name == "new":
            self.open(Wanted(mode=self._wanted.mode, model=self._wanted.model, worktree=self._wanted.worktree))
            self.transcript.note("This is a new session.")
        elif name == "resume":
            numbered = {str(number): session for number, session in enumerate(self._offered, 1)}
            self.open(Wanted(session=numbered.get(argument, argument)))
        else:
            self.returned.append(text)  # In case the daemon does not come back.
            self.open(Wanted(session=self.session), replay=False)
            self.submit(self.returned.pop())
        if was_busy:
            self.transcript.note("The turn in the session that you left goes on. /resume returns to it.")

    def _list_sessions(self) -> None:
        with contextlib.closing(Client()) as client:
            titled = (row for row in listed(client, os.getcwd()) if row["title"] and row["sessionId"] != self.session)
            rows = list(islice(titled, _LISTED_SESSIONS))
        self._offered = [row["sessionId"] for row in rows]
        for number, row in enumerate(rows, 1):
            title = one_line(row["title"], 100) + " [running]" * ("_meta" in row)
            self.transcript.note(f"{number:>3}. {update_time(row)}  {title}", "none")
        self.transcript.note("/resume NUMBER opens one." if rows else "This folder has no other sessions.")

    def _blocks(self, text: str) -> list[Json]:
        # In a worktree, a link would bring the original file and not the session's copy.
        return text_prompt(text) + ([] if self._wanted.worktree else mentions(text))

    def _prompt(self, text: str) -> None:
        self.returned.append(text)  # In case it cannot be sent.
        self._start("session/prompt", lambda reply: self._prompt_answered(text, reply), prompt=self._blocks(text))
        self.transcript.prompt(self.returned.pop())
        self.started_at, self._prompting, self.used = time.monotonic(), True, True

    def _prompt_answered(self, text: str, reply: Json) -> None:
        self._prompting = False
        self._end_turn()
        self._report_error(reply)
        if stop := STOPS.get(reply.get("result", {}).get("stopReason")):
            self.transcript.note(stop, "warning")
        if text == "/help":
            own = "".join(f"- `/{name}`: {about}\n" for name, about in OWN_COMMANDS.items())
            self.transcript.markdown(f"{own}\n{_KEYS}")
        self._send_held()

    def _steering_answered(self, text: str, reply: Json) -> None:
        if not reply.get("result", {}).get("queued") and text in self.steered:
            self.steered.remove(text)
            self.held.append(text)
            self._send_held()

    def _send_held(self) -> None:
        if self.held and not self.busy:
            self._prompt(self.held.pop(0))

    def _report_error(self, reply: Json) -> None:
        if "error" in reply:
            self.transcript.note(reply["error"]["message"], "error")

    def _start(self, method: str, callback: Callable[[Json], None], **params: object) -> None:
        if self.client:
            self._callbacks[self.client.start(method, sessionId=self.session, **params)] = callback

    def _end_turn(self) -> None:
        self.started_at, self.cancelling, self.questions = None, False, {}
        self.transcript.end_turn()

    def _withdraw(self, number: int | str) -> None:
        shown = self.question
        self.questions.pop(number, None)
        if self.question and self.question is not shown:
            self.transcript.question(self.question)

    def _hear(self, message: Json) -> None:
        params = message.get("params", {})
        match message.get("method"):
            case None:
                self._callbacks.pop(message["id"], self._report_error)(message)
            case "session/update":
                self._update(params["update"])
            case "session/request_permission" | "elicitation/create" as method:
                self.questions[message["id"]] = question = question_of(method, params)
                if question is self.question:
                    self.transcript.question(question)
            case "$/cancel_request":
                self._withdraw(params["requestId"])
            case "_hermesd/turn" if params["running"]:
                self.started_at = self.started_at or time.monotonic()
            case "_hermesd/turn" if not self._prompting:  # An editor's turn; ours ends with its response.
                self._end_turn()
                self._send_held()

    def _update(self, update: Json) -> None:
        match update["sessionUpdate"]:
            case "available_commands_update":
                self.commands = {c["name"]: c["description"] for c in update["availableCommands"]} | OWN_COMMANDS
            case "config_option_update":
                self.options = {option["id"]: option for option in update["configOptions"]}
            case "usage_update":
                self.usage = update
            case "user_message_chunk" if update["content"].get("text") in self.steered:
                self.steered.remove(update["content"]["text"])
        self.transcript.update(update)
