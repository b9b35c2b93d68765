"""Against the protocol's reference server."""

import contextlib
import os
import socket
import subprocess

import pytest

from tests.support import programs
from tests.support.installation import eventually
from tests.support.model import call
from tests.tools.mcp.rig import FORMS, Served, answering, offer, use

pytestmark = pytest.mark.system

# It would listen on every interface.
ON_LOOPBACK = """data:text/javascript,import net from "node:net"; const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, done) { return listen.call(this, Number(port), "127.0.0.1", done) }"""


@pytest.fixture
def program():
    return str(programs.npm("@modelcontextprotocol/server-everything@2026.8.31") / "mcp-server-everything")


@pytest.fixture
def port():
    (spare := Served()).close()
    return spare.port


@contextlib.contextmanager
def serving(program, port):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    command = ["node", "--import", ON_LOOPBACK, program, "streamableHttp"]
    with subprocess.Popen(command, env={"PATH": os.environ["PATH"], "PORT": str(port)}, stdout=subprocess.DEVNULL) as p:
        try:
            eventually(listening)
            yield p
        finally:
            p.kill()


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_every_feature(hermesd, model, program, port, transport):
    with serving(program, port) if transport == "http" else contextlib.nullcontext():
        server = {"url": f"http://127.0.0.1:{port}/mcp"} if transport == "http" else {"command": program, "args": []}
        editor = hermesd.editor(env={"PATH": os.environ["PATH"]}, capabilities=FORMS)
        editor.new("auto", mcpServers=[offer("all", server)])
        assert "mcp_all_get_sum" in use(editor, model, "tool_search", query="sum of two numbers").split("\n")[0]
        assert "is 5" in use(editor, model, "mcp_all_get_sum", a=2, b=3)
        assert "temperature" in use(editor, model, "mcp_all_get_structured_content", location="Chicago")
        assert "Everything" in use(editor, model, "mcp_all_instructions")
        assert "[Image 1]" in use(editor, model, "mcp_all_get_tiny_image")
        assert "data:image/png;base64," in model.requests[-1].text
        assert "[Resource] demo://" in use(editor, model, "mcp_all_get_resource_links", count=2)
        assert "demo://resource/dynamic/text/{resourceId}" in use(editor, model, "mcp_all_list_resources")
        assert "Resource 7" in use(editor, model, "mcp_all_read_resource", uri="demo://resource/dynamic/blob/7")

        assert "completed" in use(editor, model, "mcp_all_trigger_long_running_operation", duration=0.4, steps=2)
        editor.wait_update("tool_call_update", "1/2")

        # It adds these two after the handshake, and announces the change.
        eventually(lambda: "trigger_sampling_request" in editor.say("/mcp all"))
        model.script("A plum", name="small")
        assert "A plum" in use(editor, model, "mcp_all_trigger_sampling_request", prompt="Name a fruit")
        typed = ["Ada", "Yes", "Skip", "a@example.com", "Skip", "1990-05-01", "42", "2.5", "Ross", "Piano, Bass"]
        left = answering(editor, "Answer its 13 questions", *typed, "Wonder Woman", "Trout", "Dogs")
        result = use(editor, model, "mcp_all_trigger_elicitation_request")
        assert all(words in result for words in ("Name: Ada", '"hero-3"', '"fish-3"', '"pet-2"', "2.5")), result
        assert not left

        model.script("Sunny")
        editor.say("/all:args-prompt Leeds state=Yorkshire")
        assert "weather in Leeds, Yorkshire" in model.requests[-1].text
        editor.request("session/close", sessionId=editor.session)


def test_a_host_that_restarts_between_calls_or_dies_in_one(hermesd, model, program, port):
    with serving(program, port):
        editor = hermesd.editor().new("auto", mcpServers=[offer("all", {"url": f"http://127.0.0.1:{port}/mcp"})])
        assert use(editor, model, "mcp_all_echo", message="one") == "Echo: one"
    with serving(program, port) as server:
        assert use(editor, model, "mcp_all_echo", message="two") == "Echo: two"
        model.script(call("mcp_all_trigger_long_running_operation", duration=100, steps=1000), "Done")
        prompt = editor.begin()
        editor.wait_update("tool_call_update", "1/1000")
        server.kill()
        editor.finish(prompt)
        assert "may have acted" in model.result
    with serving(program, port):
        assert use(editor, model, "mcp_all_echo", message="three") == "Echo: three"
