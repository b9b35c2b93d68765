"""`hermesd run`: one prompt, with the answer on stdout and everything else on stderr."""

import os
import sys

import click

from hermesd.cli.client import AUTH_REQUIRED, Client, Json, Refused
from hermesd.cli.output import json_option, say, say_diff, say_json

EXIT_REFUSED, EXIT_LIMIT, EXIT_NO_MODEL, EXIT_CANCELLED = 3, 4, 5, 130
MODES = ("ask", "accept-edits", "plan", "auto")
CAPABILITIES: Json = {"session": {"notices": {}}, "elicitation": {"form": {}}}
_KEYS = {"allow": "y", "review-hunks": "h", "allow-always": "a", "reject": "n", "reject-always": "never"}


@click.command()
@click.argument("prompt", nargs=-1)
@click.option("--mode", type=click.Choice(MODES), help="What runs without asking.")
@click.option("--model", metavar="PROVIDER/MODEL", help="The model for this session.")
@click.option("--continue", "-c", "go_on", is_flag=True, help="Continue this folder's latest session.")
@click.option("--session", metavar="ID", help="Continue that session.")
@json_option
def run(
    prompt: tuple[str, ...], mode: str | None, model: str | None, go_on: bool, session: str | None, as_json: bool
) -> None:
    """Run one PROMPT in the current folder. With none, or -, it is read from stdin.

    Exit codes: 0 done, 1 error, 2 bad usage, 3 a call was refused, 4 a limit was reached, 5 no model, 130 cancelled.
    """
    interactive = sys.stdin.isatty() and sys.stderr.isatty()
    text = " ".join(prompt)
    if text in ("", "-"):
        text = click.prompt("Prompt", err=True) if interactive else sys.stdin.buffer.read().decode(errors="replace")
    if not text.strip():
        raise click.UsageError("The prompt is empty.")
    if model:
        os.environ["HERMESD_MODEL"] = model
    watcher, report = Watcher(interactive=interactive, quiet=as_json), {}
    try:
        client = Client(CAPABILITIES)
        report["sessionId"] = open_session(
            client, session, go_on=go_on, mode=mode, model=model, interactive=interactive
        )
        report["stopReason"] = reason = watcher.follow(client, report["sessionId"], text)
        code = (
            EXIT_CANCELLED
            if reason == "cancelled"
            else EXIT_LIMIT
            if reason != "end_turn"
            else EXIT_REFUSED * bool(watcher.refused)
        )
    except Refused as error:
        watcher.end_line()
        say(f"Error: {error.message}", err=True, fg="red")
        report["error"], code = error.message, EXIT_NO_MODEL if error.code == AUTH_REQUIRED else 1
    if as_json:
        say_json({**report, **watcher.summary()})
    sys.exit(code)


def open_session(
    client: Client, session: str | None, *, go_on: bool, mode: str | None, model: str | None, interactive: bool
) -> str:
    from hermesd.cli.sessions import find_session, listed

    cwd = os.getcwd()
    if session:
        session = find_session(client, session)["sessionId"]
    elif go_on and not (session := next((row["sessionId"] for row in listed(client, cwd) if row["title"]), None)):
        raise Refused("This folder has no session to continue.")
    if session:
        row = find_session(client, session)
        client.request("session/resume", sessionId=session, cwd=cwd, additionalDirectories=row["additionalDirectories"])
    else:
        try:
            session = client.request("session/new", cwd=cwd)["sessionId"]
        except Refused as error:
            if error.code != AUTH_REQUIRED or not interactive:
                raise
            from hermesd.cli.setup import setup

            say("No model is set up yet.", err=True)
            click.get_current_context().invoke(setup)
            session = client.request("session/new", cwd=cwd)["sessionId"]
    for name, value in (("mode", mode), ("model", model)):
        if value:
            client.request("session/set_config_option", sessionId=session, configId=name, value=value)
    return str(session)


class Watcher:
    """Shows a turn, and answers what it asks."""

    def __init__(self, *, interactive: bool, quiet: bool) -> None:
        self.refused: list[str] = []
        self._interactive = interactive
        self._quiet = quiet
        self._text: list[str] = []
        self._calls: dict[str, Json] = {}
        self._reviewed: set[str] = set()
        self._notices: list[str] = []
        self._usage: Json | None = None
        self._mid_line = False

    def follow(self, client: Client, session: str, text: str) -> str:
        client.on_update, client.on_request = self.show, self.answer
        number = client.start("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])
        try:
            reply = client.wait(number)
        except (KeyboardInterrupt, click.Abort):
            client.notify("session/cancel", sessionId=session)
            reply = client.wait(number)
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
            case "agent_message_chunk":
                self._text.append(text := update["content"]["text"])
                if not self._quiet:
                    self._mid_line = not text.endswith("\n")
                    say(text, nl=False)
            case "tool_call" | "tool_call_update":
                if self._text and not self._text[-1].endswith("\n"):
                    self._text.append("\n")
                call = self._calls.setdefault(update["toolCallId"], {})
                call.update(update)
                if update.get("status") in ("completed", "failed") and not self._quiet:
                    self._show_call(call)
            case "notice":
                self._notices.append(update["title"])
                self.end_line()
                say(update["title"], err=True, fg="yellow")
            case "usage_update":
                self._usage = {name: update.get(name) for name in ("used", "size", "cost")}

    def answer(self, method: str, params: Json) -> Json:
        self.end_line()
        if method == "elicitation/create":
            return self._clarify(params) if self._interactive else {"action": "decline"}
        call, options = params["toolCall"], {_KEYS[option["optionId"]]: option for option in params["options"]}
        key, feedback = "n", ""
        if self._interactive:
            self._reviewed.add(call["toolCallId"])
            say(f"\n{call['title']}", err=True, bold=True)
            _show_content(call["content"], with_text=True)
            say("  ".join(f"[{key}] {option['name']}" for key, option in options.items()), err=True, fg="cyan")
            key, feedback = _choose(list(options))
        if key == "n" and not params.get("_meta", {}).get("hermesd", {}).get("advisory"):
            self.refused.append(call["title"])
            if not self._interactive:
                feedback = (
                    "Nobody is there to approve anything in this run. Do what you can without it, and say what is left."
                )
                say(f"Refused, with no terminal to ask on: {call['title']}. See --mode.", err=True, fg="yellow")
        outcome = {"outcome": "selected", "optionId": options[key]["optionId"]}
        return {"outcome": outcome, "_meta": {"hermesd": {"feedback": feedback}}}

    def _clarify(self, params: Json) -> Json:
        choices = params["requestedSchema"]["properties"]["answer"].get("enum", [])
        say(
            "\n".join([params["message"], *(f"  {n}. {choice}" for n, choice in enumerate(choices, 1))]),
            err=True,
            bold=True,
        )
        answer = click.prompt("Answer", err=True)
        numbered = {str(n): choice for n, choice in enumerate(choices, 1)}
        content = {"answer": numbered[answer]} if answer in numbered else {"other" if choices else "answer": answer}
        return {"action": "accept", "content": content}

    def _show_call(self, call: Json) -> None:
        self.end_line()
        failed = call["status"] == "failed"
        say(f"{'✗' if failed else '✓'} {call['title']}", err=True, fg="red" if failed else None, dim=not failed)
        unseen = call["toolCallId"] not in self._reviewed or call["kind"] == "execute"
        _show_content(
            call.get("content", []) if unseen or failed else [],
            with_text=failed or call["kind"] == "execute",
            last_lines=12,
        )


def _show_content(content: list[Json], *, with_text: bool, last_lines: int = 0) -> None:
    for item in content:
        if item["type"] == "diff":
            say_diff(os.path.relpath(item["path"]), item["oldText"], item["newText"])
        elif with_text:
            lines = item["content"]["text"].split("\n")
            fence = lines[-1] if lines[-1].startswith("```") else None
            shown = [line for line in lines if not (fence and line.removesuffix("sh").removesuffix("diff") == fence)]
            say("\n".join(f"  {line}" for line in shown[-last_lines:]), err=True, dim=bool(last_lines))


def _choose(keys: list[str]) -> tuple[str, str]:
    """A key, and any words after it as a remark for the model."""
    while True:
        word, _, remark = click.prompt(f"{'/'.join(keys)}, then a remark if you like", err=True).strip().partition(" ")
        key = {"yes": "y", "no": "n"}.get(word.lower().rstrip(",:"), word.lower().rstrip(",:"))
        # A sentence that merely starts with "a" must not grant anything.
        if key in keys and not (key == "a" and remark):
            return key, remark.strip()
