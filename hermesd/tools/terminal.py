"""terminal and process."""

import time
from pathlib import Path
from typing import Annotated, Literal

import anyio
from anyio import to_thread
from msgspec import Meta, structs

from hermesd.core.entries import CallView
from hermesd.core.errors import HermesError
from hermesd.core.events import OutputStreamed
from hermesd.core.text import one_line
from hermesd.execution.jobs import MAX_RUNNING
from hermesd.execution.process import Process
from hermesd.policy.commands import analyse
from hermesd.policy.danger import danger
from hermesd.policy.gate import Acts, Effect, Reads, Runs
from hermesd.policy.shell import MAX_COMMAND_BYTES
from hermesd.tools.tool import Call, Host, Outcome, Tool, resolve, shown
from hermesd.workspace import git
from hermesd.workspace.proposal import logged_diffs

_MAX_RESULT_CHARS = 30_000
_MAX_TIMEOUT_S = 3600
_LIVE_INTERVAL_S = 0.1
_LIVE_CHARS = 8000
_START_WAIT_S = 0.3


class Terminal(Tool, frozen=True):
    """Run a bash command, with no terminal and no input. Each call is a new shell. Long output loses its middle.
    Start servers and watchers with background, and follow them with process."""

    name = "terminal"
    command: Annotated[str, Meta(min_length=1, max_length=MAX_COMMAND_BYTES)]
    background: bool = False
    timeout: Annotated[float, Meta(gt=0, description="Seconds; default 180")] = 180
    workdir: str | None = None

    def view(self, cwd: Path) -> CallView:
        return CallView(one_line(self.command, 200), "execute", command=self.command)

    async def effect(self, host: Host) -> Effect:
        cwd = resolve(host.cwd, self.workdir or ".")
        analysis = await to_thread.run_sync(analyse, self.command, cwd, host.territory, host.env.get("HOME", "/"))
        return Runs(self.command, cwd, analysis)

    async def run(self, call: Call) -> Outcome:
        host = call.host
        assert isinstance(call.effect, Runs)
        cwd = call.effect.cwd
        if not cwd.is_dir():
            raise HermesError(f"{cwd} is not a directory, so the command did not run.")
        if self.background:
            return await self._in_background(call, cwd)
        before = None if call.effect.analysis.read_only else await to_thread.run_sync(git.snapshot, cwd, host.env)
        process = await Process.start(self.command, cwd, host.env)
        timeout_s, state = min(self.timeout, _MAX_TIMEOUT_S), "The user cancelled the command."
        try:
            if await _follow(call, process, timeout_s):
                state = _state(process)
            else:
                state = f"Timed out after {timeout_s:g} s, and was ended. Give it a longer timeout, or use background."
        finally:
            with anyio.CancelScope(shield=True):
                exit_code = process.exit_code
                if exit_code is None:
                    await process.kill()
                elif process.alive:
                    state += f" It left processes running, as {host.jobs.add(process)}."
                outcome = Outcome(_report(call, process, state), exit_code == 0, exit_code=exit_code)
                call.interrupted = outcome = await _with_changes(host, before, outcome)
        return outcome

    async def _in_background(self, call: Call, cwd: Path) -> Outcome:
        if call.host.jobs.running >= MAX_RUNNING:
            raise HermesError(f"{MAX_RUNNING} processes are running already. End one with process first.")
        process = await Process.start(self.command, cwd, call.host.env, stdin=True)
        name = call.host.jobs.add(process)
        await _follow(call, process, _START_WAIT_S)
        text = _report(call, process, f"Started in the background, with session_id {name}. {_state(process)}")
        return Outcome(text, not process.exit_code, exit_code=process.exit_code)


class ProcessTool(Tool, frozen=True):
    """Manage background commands. poll gives new output, log all of it, wait waits for the exit, and write sends
    data to its input."""

    name = "process"
    alone = True
    action: Literal["list", "poll", "log", "wait", "kill", "write"]
    session_id: str | None = None
    data: str = ""
    timeout: Annotated[float, Meta(gt=0, description="Seconds to wait")] = 180

    def view(self, cwd: Path) -> CallView:
        return CallView(f"Process: {self.action} {one_line(self.session_id or '', 40)}".strip(), "other")

    async def effect(self, host: Host) -> Effect:
        if self.action != "write":
            return Reads()
        # Input to a shell or an interpreter is as good as a command.
        description = f"Input for `{one_line(host.jobs.find(self.session_id).command, 200)}`:\n{self.data}"
        return Acts(description, await to_thread.run_sync(danger, self.data[:MAX_COMMAND_BYTES]))

    async def run(self, call: Call) -> Outcome:
        jobs = call.host.jobs
        if self.action == "list":
            rows = [f"{name}: {one_line(p.command, 200)} [{_state(p)}]" for name, p in jobs.processes.items()]
            return Outcome("\n".join(rows) or "No background processes.")
        process = jobs.find(self.session_id)
        match self.action:
            case "log":
                process.delivered = 0
            case "wait":
                await process.wait(min(self.timeout, _MAX_TIMEOUT_S))
            case "kill":
                await process.kill()
            case "write":
                await process.write(self.data)
                await process.wait(_START_WAIT_S)
        return Outcome(_report(call, process, _state(process)))


async def _follow(call: Call, process: Process, timeout_s: float) -> bool:
    """Show the output as it comes, and say whether the shell exited in time."""
    deadline, sent = time.monotonic() + timeout_s, 0
    while True:
        exited = await process.wait(min(_LIVE_INTERVAL_S, deadline - time.monotonic()))
        if process.output.length > sent:
            call.host.publish(OutputStreamed(call.id, process.output.since(sent, _LIVE_CHARS)))
            sent = process.output.length
        if exited or time.monotonic() >= deadline:
            return exited


def _state(process: Process) -> str:
    code = process.exit_code
    return "Still running." if code is None else f"Ended by signal {-code}." if code < 0 else f"Exit code {code}."


def _report(call: Call, process: Process, state: str) -> str:
    output = process.take_output(min(call.limit_chars - 600, _MAX_RESULT_CHARS)).rstrip("\n")
    return f"{output}\n[{state}]".lstrip("\n")


async def _with_changes(host: Host, before: git.Snapshot | None, outcome: Outcome) -> Outcome:
    try:
        changes, missed = await to_thread.run_sync(before.changes) if before else ([], [])
    except HermesError as error:
        return structs.replace(outcome, text=f"{outcome.text}\n[Its changes to files cannot be undone: {error}]")
    notes = []
    if changes:
        await host.remember_changes(changes)
        notes.append(f"[Files changed: {_names([shown(host.cwd, change.path) for change in changes])}]")
    if missed:
        notes.append(f"[Changed, but beyond undo: {_names(missed)}]")
    diffs = await to_thread.run_sync(logged_diffs, changes) if changes else ()
    return structs.replace(outcome, text="\n".join([outcome.text, *notes]), diffs=diffs)


def _names(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
