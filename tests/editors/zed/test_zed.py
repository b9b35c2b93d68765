import json

import pytest

from tests.editors.zed.driver import ALLOW, BY_HUNK, HUNKS_CALL, NEXT_MODE, REJECT, STOP, Zed
from tests.support.model import Call, call

pytestmark = pytest.mark.zed

BEFORE = "".join(f"line {number}\n" for number in range(1, 21))
WAITING = "Status: Waiting for confirmation"


@pytest.fixture
def zed(fresh, project, tmp_path):
    (project / "a.txt").write_text(BEFORE)
    with Zed(fresh, "a.txt") as zed:
        yield zed
        zed.screenshot(tmp_path / "last.png")
    assert "Traceback" not in fresh.log, fresh.log


def test_an_edit_is_allowed_and_the_next_is_rejected(zed, model, project):
    edits = [call("patch", path="a.txt", old_string=f"line {n}\n", new_string=f"new {n}\n") for n in (2, 18)]
    model.script(*edits, "That is all.")
    zed.new_thread()
    zed.say("Change two lines")
    zed.wait_for("Change two lines", WAITING, "Diff:", "new 2")
    assert (project / "a.txt").read_text() == BEFORE
    zed.press(ALLOW)
    zed.wait_for("Status: Completed", WAITING, "new 18")
    zed.press(REJECT)
    zed.wait_for("Status: Completed", "Status: Failed", "That is all.")
    assert (project / "a.txt").read_text() == BEFORE.replace("line 2\n", "new 2\n")
    assert "Nothing was written" in model.result


def test_one_of_two_hunks_lands_in_an_unsaved_buffer(zed, model, project):
    after = BEFORE.replace("line 2\n", "two\n").replace("line 18", "eighteen")
    arguments = {"path": "a.txt", "old_string": BEFORE, "new_string": after}
    model.script(Call("patch", json.dumps(arguments), HUNKS_CALL), "That is all.")
    zed.press("ctrl+End")
    zed.type("mine")
    zed.new_thread()
    zed.say("Spell them out")
    zed.wait_for(WAITING, "two", "eighteen", "mine")
    zed.press(BY_HUNK)
    assert "eighteen" not in zed.wait_for("hunk 1 of 2", WAITING, "two")
    zed.press(ALLOW)
    zed.wait_for("hunk 2 of 2", WAITING, "eighteen")
    zed.press(REJECT)
    zed.wait_for("only 1 of 2", "That is all.")
    assert (project / "a.txt").read_text().rstrip() == BEFORE.replace("line 2\n", "two\n") + "mine"


def test_commands_show_live_output_and_can_be_stopped(zed, model, project):
    (project / "fail.sh").write_text("echo early; until [ -e go ]; do sleep 0.02; done; echo late; exit 3")
    (project / "hang.sh").write_text("echo hanging; sleep 600")
    model.script(call("terminal", command="sh fail.sh"), call("terminal", command="sh hang.sh"))
    zed.new_thread()
    zed.say("Run them")
    zed.wait_for("sh fail.sh", WAITING)
    zed.press(ALLOW)
    assert "late" not in zed.wait_for("Status: In Progress", "Terminal:", "early")
    (project / "go").touch()
    zed.wait_for("Status: Failed", "early", "late", "[Exit code 3.]", "sh hang.sh", WAITING)
    zed.press(ALLOW)
    zed.wait_for("hanging")
    zed.press(STOP)
    zed.wait_for("hanging", "the user cancelled")


def test_the_mode_is_picked_and_a_slash_command_runs(zed, model, project):
    model.script(call("write_file", path="new/b.txt", content="unasked\n"), "That is all.")
    zed.new_thread()
    zed.press(NEXT_MODE)
    zed.say("Write it")
    zed.wait_for("Status: Completed", "That is all.")
    assert (project / "new/b.txt").read_text() == "unasked\n"
    zed.say("/undo ")
    zed.wait_for("That is all.", "/undo", "## Assistant")
    assert not (project / "new/b.txt").exists()
