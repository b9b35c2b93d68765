"""An edit lands as approved or not at all, whatever happens while the user decides."""

import os

import pytest

from tests.support.model import call
from tests.workspace.scenes import ROWS, diffs, meanwhile, patch, replace, tree, turn, update, write


def test_an_approved_edit_lands(hermesd, model, project):
    path, during = write(project, a_txt="one\ntwo\n"), []
    editor = hermesd.editor(permit=meanwhile(lambda: during.append(path.read_text())))
    assert turn(editor, model, replace("a.txt", "two", "2")) == "Edited a.txt."
    assert (during, path.read_text()) == (["one\ntwo\n"], "one\n2\n")
    (asked,), (ended,) = editor.permissions, editor.calls
    assert (asked["toolCall"]["toolCallId"], ended["status"]) == (ended["toolCallId"], "completed")
    assert diffs(asked["toolCall"]) == diffs(ended) == [(str(path), "one\ntwo\n", "one\n2\n")]


def test_a_save_elsewhere_in_the_file_is_merged_and_reported(hermesd, model, project):
    path = write(project, a=ROWS)
    editor = hermesd.editor(permit=meanwhile(lambda: path.write_text("mine\n" + ROWS)))
    assert "+mine" in turn(editor, model, replace("a", "row 03", "theirs"))
    assert path.read_text() == "mine\n" + ROWS.replace("row 03", "theirs")


def relink(folder):
    (folder / "b").rename(folder / "elsewhere")
    os.symlink("elsewhere", folder / "b")


@pytest.mark.parametrize(
    ("action", "reason"),
    [
        (lambda folder: write(folder, b="mine\n"), "+mine"),
        (lambda folder: (folder / "b").unlink(), "It was deleted"),
        (lambda folder: (folder / "b").chmod(0o444), "read-only"),
        (lambda folder: write(folder, new="mine\n"), "It was created"),
        (lambda folder: write(folder, gone="x\nmine\n"), "+mine"),
        (relink, "not approved"),
    ],
)
def test_a_clash_in_one_file_stops_them_all(hermesd, model, project, action, reason):
    write(project, a="one\n", b="two\n", gone="x\n")
    left = {}
    editor = hermesd.editor(permit=meanwhile(lambda: (action(project), left.update(tree(project)))))
    edit = patch(update("a", "one", "1"), update("b", "two", "2"), "*** Add File: new", "+n", "*** Delete File: gone")
    result = turn(editor, model, edit)
    assert ("Nothing was written" in result, reason in result, tree(project)) == (True, True, left)


def test_a_cancel_during_the_prompt_writes_nothing(hermesd, model, project):
    path, editor = write(project, a="one\n"), hermesd.editor(permit=None)
    model.script(replace("a", "one", "1"))
    prompt = editor.begin()
    asked = editor.wait_permission()
    editor.cancel()
    assert editor.finish(prompt)["stopReason"] == "cancelled"
    editor.post(id=asked["id"], result={"outcome": {"outcome": "selected", "optionId": "allow"}})
    assert "nothing to undo" in editor.say("/undo")
    assert (path.read_text(), editor.calls[0]["status"]) == ("one\n", "failed")


def test_a_switch_to_plan_mode_during_the_prompt_holds(hermesd, model, project):
    path, editor = write(project, a="one\n"), hermesd.editor()
    editor.permit = meanwhile(lambda: editor.request("session/set_mode", sessionId=editor.session, modeId="plan"))
    assert "Plan mode" in turn(editor, model, replace("a", "one", "1"))
    assert path.read_text() == "one\n"


def test_always_covers_the_edits_that_were_waiting(hermesd, model, project):
    editor = hermesd.editor(permit="allow-always")
    turn(editor, model, [call("write_file", path=f"f{n}", content="x") for n in range(6)])
    assert (len(editor.permissions), len(tree(project))) == (1, 6)


def test_an_edit_of_a_large_file_shows_only_its_region(hermesd, model, project):
    path, editor = write(project, a=(text := "".join(f"line {n}\r\n" for n in range(300_000)))), hermesd.editor()
    turn(editor, model, replace("a", "line 200000\n", "changed\n"))
    assert path.read_bytes() == text.replace("line 200000\r", "changed\r").encode()
    ((_, old, new),) = diffs(editor.permissions[0]["toolCall"])
    assert (old.count("\n"), new.split("\n")[3]) == (7, "changed")
