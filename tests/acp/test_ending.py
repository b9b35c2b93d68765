"""Closing or deleting a session while something is under way in it."""

import subprocess
import threading

import pytest

from tests.support.editor import Refused
from tests.support.installation import eventually
from tests.support.model import Reply, call


def words(text):
    return [{"type": "text", "text": text}]


def listed(editor):
    return editor.request("session/list", cwd=str(editor.cwd))["sessions"]


@pytest.mark.parametrize("ending", ["session/delete", "session/close", "session/cancel"])
def test_a_prompt_that_waits_behind_a_cancelled_turn_ends_with_it(hermesd, model, project, ending):
    stubborn = "trap '' TERM; touch started; sleep 600"
    model.script(call("terminal", command=stubborn))
    editor = hermesd.editor()
    first = editor.begin()
    eventually((project / "started").exists)
    editor.cancel()
    second = editor.begin("Again")
    if ending == "session/cancel":
        editor.cancel()
    else:
        editor.request(ending, sessionId=editor.session)
    assert [editor.finish(prompt)["stopReason"] for prompt in (first, second)] == ["cancelled"] * 2
    assert len(model.requests) == 1


def test_an_editor_is_told_when_another_deletes_its_session(hermesd, model):
    hermesd.configure(model={"titles": True})
    model.script(Reply("Half", hold=threading.Event()))
    editor, other = hermesd.editor(), hermesd.editor()
    prompt = editor.begin()
    editor.wait_update("agent_message_chunk")
    assert editor.request("_hermesd/steer", sessionId=editor.session, prompt=words("And this"))["queued"]
    other.request("session/delete", sessionId=editor.session)
    assert (editor.finish(prompt)["stopReason"], "has been deleted" in editor.text) == ("cancelled", True)
    with pytest.raises(Refused, match="has been deleted") as refusal:
        editor.prompt()
    assert (refusal.value.code, listed(other)) == (-32002, [])


def test_whatever_races_a_deletion_succeeds_or_says_that_the_session_is_gone(hermesd, model):
    hermesd.configure(model={"titles": True})
    model.otherwise = {"main": "Done", "other": "Done", "small": "A title"}
    requests = [
        ("session/set_config_option", {"configId": "model", "value": "test/other"}),
        ("session/set_mode", {"modeId": "plan"}),
        ("session/prompt", {"prompt": words("Go")}),
        ("session/prompt", {"prompt": words("/title Kept")}),
        ("_hermesd/steer", {"prompt": words("More")}),
        ("session/close", {}),
    ]
    editor = hermesd.editor()
    for method, params in requests:
        for order in (1, -1):
            session = editor.new().session
            pair = [(method, params), ("session/delete", {})][::order]
            for number in [editor.start(name, sessionId=session, **given) for name, given in pair]:
                reply = editor.wait(lambda m, number=number: m.get("id") == number and "method" not in m)
                assert "result" in reply or reply["error"]["code"] == -32002, (method, reply)
    assert listed(editor) == []


def test_a_prompt_right_behind_a_close_starts_no_turn(hermesd, model):
    model.script(Reply("Half", hold=threading.Event()))
    editor = hermesd.editor()
    editor.begin()
    editor.wait_update("agent_message_chunk")
    editor.start("session/close", sessionId=editor.session)
    with pytest.raises(Refused, match="not open here"):
        editor.prompt("Again")


def test_deleting_a_session_stops_a_reflection_on_it(hermesd, model, project):
    model.script("Done")
    model.script(Reply('{"lessons": []}', hold=threading.Event()), name="small")
    editor = hermesd.editor()
    editor.prompt("No, always use tabs")
    command = [hermesd.program, "reflect", editor.session]
    with subprocess.Popen(command, env=hermesd.env, cwd=project, stderr=subprocess.PIPE, text=True) as reflecting:
        model.asked("small", 1)
        editor.request("session/delete", sessionId=editor.session)
        assert "has been deleted" in reflecting.stderr.read()
