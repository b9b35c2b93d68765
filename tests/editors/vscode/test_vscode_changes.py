"""The review afterwards, of edits that landed unasked."""

import re

import pytest

from tests.support.installation import eventually
from tests.support.model import call

pytestmark = pytest.mark.editors

BEFORE = "one = 1\ntwo = 2\nthree = 3\nfour = 4\nfive = 5\n"
AFTER = BEFORE.replace("1", "100\nhalf = 50").replace("3", "300").replace("= 5\n", "= 500\n")


@pytest.fixture
def view(vscode):
    vscode.set_mode("Accept edits")
    pane = vscode.page.locator(".pane", has=vscode.page.locator(".pane-header h3.title", has_text="Changes"))
    yield pane
    pane.locator(".pane-header[aria-expanded=true] .twisty-container").click()


def press(vscode, place, name):
    vscode.read()
    place.hover()
    place.get_by_role("button", name=re.compile(rf"^{name}( \(.*\))?$")).click()


def test_a_turns_changes_are_kept_and_reverted_by_hunk_and_by_file(vscode, model, project, view):
    (file := project / "after.py").write_text(BEFORE)
    (gone := project / "old.py").write_text("old = 1\n")
    files = "*** Begin Patch\n*** Add File: made.py\n+made = 1\n*** Delete File: old.py\n*** End Patch"
    edit = call("patch", path="after.py", old_string=BEFORE, new_string=AFTER)
    model.script(edit, call("patch", mode="patch", patch=files), "Changed.", "Understood.")
    vscode.say("Scale them")
    vscode.chat.get_by_text("3 files changed").wait_for()
    vscode.wait_until_idle()
    vscode.button("Review").click()
    vscode.lens("Keep").first.wait_for()
    assert vscode.shown(vscode.diff) == AFTER
    vscode.screenshot("changes")

    vscode.answer(vscode.lens("Keep").first)
    eventually(lambda: vscode.lens("Keep").count() == 2)
    vscode.answer(vscode.lens("Revert with a reason").first)
    vscode.answer_input("three is fixed")
    eventually(lambda: file.read_text() == AFTER.replace("300", "3"))
    press(vscode, view.get_by_role("treeitem", name="made.py"), "Revert")
    eventually(lambda: not (project / "made.py").exists())
    view.get_by_role("treeitem", name="old.py").click()
    vscode.page.locator(".tab.active", has_text="old.py (changed)").wait_for()
    vscode.answer(vscode.lens("Revert"))
    eventually(gone.exists)
    press(vscode, view.get_by_role("treeitem", name="after.py"), "Keep")
    view.get_by_text("No changes are left").wait_for()
    vscode.diff.wait_for(state="detached")
    assert (file.read_text(), gone.read_text()) == (AFTER.replace("300", "3"), "old = 1\n")

    vscode.say("Go on")
    vscode.sees("Understood.")
    assert "three is fixed" in model.requests[-1].text


def test_the_whole_session_is_reverted_after_a_reload_and_the_users_own_typing_stays(vscode, model, project, view):
    for name in ("first.py", "second.py"):
        (project / name).write_text(BEFORE)
        model.script(call("patch", path=name, old_string="1", new_string="100"), f"Changed {name}")
        vscode.say("Scale it")
        vscode.sees(f"Changed {name}")
        vscode.wait_until_idle()
    vscode.reload()
    vscode.chat.get_by_text("1 file changed").wait_for()
    vscode.button("Review").click()
    vscode.lens("Keep").wait_for()
    vscode.diff.locator(".view-lines:not(.line-delete)").first.click()
    vscode.page.keyboard.press("Control+End")
    vscode.page.keyboard.insert_text("# mine")
    vscode.page.locator(".tab.dirty").wait_for()
    press(vscode, view, "List the Whole Session's Changes")
    view.get_by_role("treeitem", name="first.py").wait_for()
    press(vscode, view, "Revert All Changes")
    vscode.answer_input("")
    view.get_by_text("No changes are left").wait_for()
    assert (project / "first.py").read_text() == BEFORE
    eventually(lambda: vscode.shown(vscode.diff) == BEFORE + "# mine")
    press(vscode, view, "List the Last Turn's Changes")
    vscode.command("Notifications: Clear All Notifications")
