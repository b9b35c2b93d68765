"""What commands and scripts have in common: the environment, live output, and the report."""

import time
from collections.abc import Callable

from anyio import to_thread

from hermesd.agent import Call, Outcome, Turn
from hermesd.core.events import OutputStreamed
from hermesd.environments.environment import Environment, Site, environment_for
from hermesd.environments.jobs import MAX_RUNNING
from hermesd.environments.process import Process
from hermesd.workspace.content import Content

MAX_TIMEOUT_S = 3600
_LIVE_INTERVAL_S = 0.1
_LIVE_CHARS = 8000


def environment_of(turn: Turn) -> Environment:
    """Where the turn's commands would run. Nothing is started, so this is safe before the gate."""
    return environment_for(_site(turn))


async def open_environment(turn: Turn) -> Environment:
    return await turn.session.jobs.environment(_site(turn), turn.env)


def _site(turn: Turn) -> Site:
    return Site(turn.config.terminal, turn.territory.roots, turn.territory.state, turn.territory.all_state)


async def follow(call: Call, process: Process, timeout_s: float, paused: Callable[[], bool] = lambda: False) -> bool:
    """Show new output as it comes, and say whether the shell exited in time."""
    left_s, sent = timeout_s, process.delivered
    while True:
        began, was_paused = time.monotonic(), paused()
        exited = await process.wait(min(_LIVE_INTERVAL_S, left_s))
        if process.output.length > sent:
            call.turn.publish(OutputStreamed(call.id, process.output.since(sent, _LIVE_CHARS)))
            sent = process.output.length
        if not (was_paused or paused()):
            left_s -= time.monotonic() - began
        if exited or left_s <= 0:
            return exited


def state_of(process: Process) -> str:
    if (code := process.exit_code) is not None:
        return f"Ended by signal {-code}." if code < 0 else f"Exit code {code}."
    if not process.exited:
        return "Still running."
    return "Ended with no exit code: it was killed, or the connection was lost. Check what it did before a retry."


async def keep_leftovers(turn: Turn, process: Process) -> tuple[str | None, str]:
    """Tracks what a shell has left behind. Returns its id as a job, if it is one, and a sentence that says so."""
    if not process.alive:
        return None, ""
    if turn.session.jobs.running < MAX_RUNNING:
        return (job := turn.session.jobs.add(process)), f" It left processes running, as {job}."
    await process.kill()
    return None, f" What it left running was ended, since {MAX_RUNNING} processes are running already."


def _decode(data: bytes) -> tuple[str | None, str]:
    content = Content.decode(data)
    return content.text, content.encoding


async def report(call: Call, process: Process, state: str, environment: Environment | None = None) -> Outcome:
    """Returns the output that the model has not had yet, and then the state and other remarks, in brackets."""
    output, encoding = await to_thread.run_sync(process.take_output(call.limit_chars // 2).read, _decode)
    output = output.removesuffix("\n")
    text = f"{output}\n[{state}]" if output else f"[{state}]"
    if encoding != "utf-8":
        text += f"\n[The output was not UTF-8, and was read as {encoding}.]"
    if environment and (note := environment.note_for(output)):
        text += f"\n[{note}]"
    return Outcome(text, output_chars=len(output))
