"""execute_code."""

import asyncio
import secrets
import shlex
import sys
from pathlib import Path
from typing import Annotated

import anyio
import msgspec
from anyio import to_thread
from msgspec import Meta, Struct, structs

from hermesd.agent import calls, installed, unknown_arguments
from hermesd.agent.tool import Call, Outcome, Tool
from hermesd.agent.turn import Turn
from hermesd.core.entries import CallView, ToolCall
from hermesd.core.errors import InvalidInput
from hermesd.core.text import clip, count, one_line, parse_json
from hermesd.environments import script_runner
from hermesd.environments.process import Process
from hermesd.policy.danger import danger_in_python
from hermesd.policy.gate import Acts, Effect
from hermesd.providers.exchange import Json
from hermesd.tools import script_results
from hermesd.tools.changes import Changes
from hermesd.tools.running import MAX_TIMEOUT_S, environment_of, follow, open_environment, report, state_of

MAX_CALLS = 200
MAX_CODE_CHARS = 100_000
MAX_REQUEST_BYTES = 16 * 1024 * 1024
_ONLY_READING = ("read_file", "search_files")


class ExecuteCode(Tool, frozen=True):
    """Run a Python script that calls tools, for loops and filtering over many results. Only what it prints comes back.
    Use `from hermes_tools import read_file, terminal`, or any other tool, with its usual arguments. Each call returns
    a dict with ok, output (text), and error if it failed. Also: terminal has exit_code; read_file has content, without
    line numbers; search_files has matches [{path, line, content}] or files. At most 200 calls."""

    name = "execute_code"
    scriptable = False
    listed = False
    code: Annotated[str, Meta(min_length=1)]
    timeout: Annotated[float, Meta(gt=0, description="Seconds; default 300")] = 300

    def __post_init__(self) -> None:
        if len(self.code) > MAX_CODE_CHARS:
            raise InvalidInput(f"The script is over {MAX_CODE_CHARS:,} characters. Put its data in a file.")

    def view(self, cwd: Path) -> CallView:
        return CallView(f"Run a Python script: {one_line(self.code, 120)}", "execute", command=self.code)

    async def effect(self, turn: Turn) -> Effect:
        environment = environment_of(turn)
        description = f"# Runs {environment.place}.\n{self.code}" if environment.place else self.code
        danger = await to_thread.run_sync(danger_in_python, self.code)
        return Acts(description, danger, sandboxed=environment.sandboxed)

    async def run(self, call: Call) -> Outcome:
        turn, environment = call.turn, await open_environment(call.turn)
        server = _Server(turn, Changes(turn, environment, turn.cwd, self.code))
        command = await to_thread.run_sync(_command)
        process = await server.changes.start(
            lambda: environment.start(command, turn.cwd, turn.env, stdin=True, listener=server.hear)
        )
        process.send(msgspec.json.encode(self.code) + b"\n")
        timeout_s, state = min(self.timeout, MAX_TIMEOUT_S), "Ended, since the user cancelled."
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(server.serve, process, group.cancel_scope)
                if await follow(call, process, timeout_s, turn.asking.locked):
                    state = state_of(process)
                else:
                    state = f"Timed out after {timeout_s:g} s, and was ended."
                group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                exit_code = process.exit_code
                await process.kill()
                process.output.add(server.stray)
                outcome = await report(call, process, f"{server.fault or state}{server.summary}", environment)
                text = "\n".join([outcome.text, *server.rejections])
                outcome = structs.replace(outcome, text=text, ok=exit_code == 0, exit_code=exit_code)
                call.interrupted = outcome = await server.changes.added_to(outcome)
        return outcome


def _command() -> str:
    """The Python that a command would get, so that the project's libraries are there; else our own."""
    runner = shlex.quote(Path(script_runner.__file__).read_text())
    return (
        f"python=$(command -v python3 || command -v python || command -v {shlex.quote(sys.executable)}) || "
        "{ echo 'Scripts need python3 where commands run, and there is none. Call the tools directly.'; exit 127; }; "
        f'PYTHONIOENCODING=utf-8:replace exec "$python" -c {runner}'
    )


class _Request(Struct, frozen=True):
    name: str
    arguments: Json


class _Server:
    """Answers one script's calls, one at a time."""

    def __init__(self, turn: Turn, changes: Changes) -> None:
        self.changes = changes
        self.fault = ""  # why the script was ended
        self.stray = b""  # what was said on the channel before the script took it over, such as why Python failed
        self.rejections: list[str] = []  # The model must hear of these, whatever the script prints.
        self._turn = turn
        self._line = bytearray()
        self._requests: asyncio.Queue[bytes | None] = asyncio.Queue(2)  # None is one too large to keep
        self._calls = self._failures = 0

    @property
    def summary(self) -> str:
        failures = f", of which {self._failures} failed" if self._failures else ""
        return f" It made {count(self._calls, 'tool call')}{failures}." if self._calls else ""

    def hear(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            line, self._line = bytes(self._line + end), bytearray()
            if not line.startswith(script_runner.REQUEST):
                self.stray = (self.stray + line + b"\n" * bool(line))[:2000]
            elif not self._requests.full():
                self._requests.put_nowait(line if len(line) <= MAX_REQUEST_BYTES else None)
        if len(self._line) <= MAX_REQUEST_BYTES:
            self._line += rest

    async def serve(self, process: Process, script: anyio.CancelScope) -> None:
        for _ in range(MAX_CALLS):
            line = await self._requests.get()
            self._calls += 1
            try:
                answer = await self._answer(_read(line))
            except InvalidInput as error:
                answer = script_results.failure(str(error))
            self._failures += "error" in answer
            process.send(msgspec.json.encode(answer) + b"\n")
        await self._requests.get()
        self.fault = f"Ended, since a script may make at most {MAX_CALLS} calls."
        script.cancel()

    async def _answer(self, request: _Request) -> Json:
        listing = installed.tools(self._turn.session).listings.get(request.name)
        if request.name == "tool_call" or (listing and not listing.scriptable):
            raise InvalidInput(f"A script may not call {request.name}.")
        # A call records its own changes for undo, so they must not be counted as the script's too.
        if changing := request.name not in _ONLY_READING:
            await self.changes.collect()
        inner = ToolCall(f"inner-{secrets.token_hex(6)}", request.name, msgspec.json.encode(request.arguments).decode())
        (step,) = await calls.run_calls(self._turn, [inner], script_results.limit_for(request.name))
        ended, outcome = step.ended, step.outcome
        assert ended and outcome
        if changing:
            await self.changes.watch()
        if outcome.rejected:
            self.rejections = [*self.rejections, f"[{ended.view.title}: {clip(ended.text, 1000)}]"][:5]
        if ended.ignored and (remark := unknown_arguments.remark(ended.ignored)) not in self.rejections:
            self.rejections = [*self.rejections, remark][:10]
        return await script_results.shaped(self._turn, request.name, request.arguments, ended) | outcome.data


def _read(line: bytes | None) -> _Request:
    if line is None:
        raise InvalidInput(f"A call's arguments may be at most {MAX_REQUEST_BYTES >> 20} MiB.")
    try:
        return msgspec.convert(parse_json(line.removeprefix(script_runner.REQUEST)), _Request)
    except (ValueError, msgspec.ValidationError) as error:
        raise InvalidInput(f"The call cannot be read: {error}.") from None
