"""The typed client, used as a program other than the command line would use it."""

import asyncio
import contextlib
import subprocess
import sys
import threading

import pytest

from hermesd.client import Client
from hermesd.client.connection import DaemonStopped
from hermesd.client.events import Asked, CallChanged
from hermesd.core.errors import InvalidInput, NotFound
from hermesd.core.frontend import Reply as Answer
from hermesd.core.frontend import TextStreamed
from tests.cli.test_run import LINES, TWO_HUNKS
from tests.support.editor import WAIT_S
from tests.support.model import Reply, call


@pytest.fixture
def client(fresh, project, monkeypatch):
    for name, value in fresh.env.items():
        monkeypatch.setenv(name, value)
    fresh.run("sessions", "list")  # Starts the daemon, so that the test's process does not fork.
    with contextlib.closing(Client()) as client:
        client.new_session(str(project))
        yield client


def test_a_program_accepts_one_hunk_of_two(client, model, project):
    (path := project / "a.txt").write_text(LINES)
    model.script(call("read_file", path="a.txt"), call("write_file", path="a.txt", content=TWO_HUNKS), "Done")
    events = []

    def handle(event):
        events.append(event)
        if isinstance(event, Asked):
            client.answer(event, Answer("allow", frozenset([event.request.hunks[1].id])))

    client.on_event = handle
    assert client.prompt("Go").result() == "end_turn"
    assert path.read_text() == LINES.replace("line 19\n", "nineteen\n")
    ended = [event.view for event in events if isinstance(event, CallChanged) and event.ended]
    assert [(view.kind, view.locations[0].path) for view in ended] == [("read", str(path)), ("edit", str(path))]
    assert TextStreamed("Done") in events


async def test_an_event_loop_drives_it_and_cancels_a_turn(client, model):
    model.script(Reply("Partly", hold=threading.Event()))
    loop = asyncio.get_running_loop()
    client.on_event = lambda event: isinstance(event, TextStreamed) and client.cancel()
    client.prompt("Go").on_done = (done := loop.create_future()).set_result
    loop.add_reader(client, client.poll)
    try:
        assert (await asyncio.wait_for(done, WAIT_S)).result() == "cancelled"
    finally:
        loop.remove_reader(client)


def test_failures_have_kinds(client, fresh):
    with pytest.raises(InvalidInput):
        client.set_option("mode", "yolo").result()
    with pytest.raises(NotFound):
        client.find_session("absent")
    fresh.kill()
    with pytest.raises(DaemonStopped):
        client.prompt("Go").result()


@pytest.mark.parametrize(("arguments", "slow"), [(["--help"], set()), (["run", "/title"], {"asyncio"})])
def test_commands_start_without_the_slow_libraries(hermesd, arguments, slow):
    command = [sys.executable, "-X", "importtime", "-m", "hermesd", *arguments]
    done = subprocess.run(command, env=hermesd.env, cwd=hermesd.project, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "hermesd.client" in loaded
    assert not loaded & {"acp", "rich", "prompt_toolkit", *slow}
