"""The inline edit, which needs no chat."""

import threading

import pytest

from tests.support.installation import eventually
from tests.support.model import Raw, Reply, call

pytestmark = pytest.mark.editors

BEFORE = "def total(prices):\n    return sum(prices)\n\n\nprint(total([1, 2]))\n"
AFTER = BEFORE.replace("sum(prices)", "round(sum(prices), 2)")


def instruct(vscode, name, instruction):
    (file := vscode.project / name).write_text(BEFORE)
    vscode.command("View: Toggle Primary Side Bar Visibility")
    vscode.open(name)
    for key in ("Shift+ArrowDown", "Shift+ArrowDown", "Control+Alt+k"):
        vscode.page.keyboard.press(key)
    vscode.picker.get_by_text(f"Edit {name}, lines 1-2").wait_for()
    vscode.answer_input(instruction)
    return file


def rounding(name, hold=None):
    return Reply(calls=[call("patch", path=name, old_string=BEFORE, new_string=AFTER)], hold=hold)


def groups(vscode):
    return vscode.page.locator(".editor-group-container").count()


def test_the_result_is_reviewed_in_the_files_place(vscode, model):
    model.script(rounding("inline.py", hold := threading.Event()), "Rounded.")
    file = instruct(vscode, "inline.py", "round to cents")
    assert "Edit inline.py, lines 1-2: round to cents" in model.asked(count=1)[0].text
    vscode.screenshot("inline-working")
    hold.set()
    vscode.lens("Accept").wait_for()
    assert (groups(vscode), vscode.shown(vscode.diff), file.read_text()) == (1, AFTER, BEFORE)
    vscode.read()
    vscode.screenshot("inline-review")
    vscode.page.keyboard.press("Control+Alt+y")
    eventually(lambda: vscode.shown() == AFTER and file.read_text() == AFTER)
    vscode.page.locator(".editor-instance > .monaco-editor.focused").wait_for()
    assert not vscode.page.locator(".part.sidebar").is_visible()
    assert vscode.page.locator(".notification-toast").count() == 0


def test_typing_meanwhile_moves_the_review_aside(vscode, model):
    model.script(rounding("busy.py", hold := threading.Event()), "Rounded.")
    file = instruct(vscode, "busy.py", "round to cents")
    model.asked(count=1)
    vscode.page.keyboard.press("Control+End")
    vscode.page.get_by_text("Ln 6, Col 1").wait_for()
    hold.set()
    vscode.page.keyboard.type("# and the typing goes on", delay=80)
    vscode.lens("Accept").wait_for()
    assert (groups(vscode), vscode.shown()) == (2, BEFORE + "# and the typing goes on")
    vscode.answer(vscode.lens("Accept"))
    eventually(lambda: vscode.shown() == AFTER + "# and the typing goes on")
    assert file.read_text() == BEFORE
    vscode.command("Notifications: Clear All Notifications")


def test_a_failure_and_an_answer_without_an_edit_show_as_messages(vscode, model):
    model.script(Raw(400, "no such luck"), "It is rounded already.")
    instruct(vscode, "answered.py", "round to cents")
    toasts = vscode.page.locator(".notification-toast")
    toasts.filter(has_text="no such luck").get_by_role("button", name="Retry").click()
    toasts.filter(has_text="It is rounded already.").get_by_role("button", name="Open the chat").click()
    vscode.sees("Edit answered.py, lines 1-2: round to cents")


def test_in_accept_edits_the_result_is_kept_or_reverted_in_place(vscode, model):
    vscode.set_mode("Accept edits")
    model.script(rounding("landed.py"), "Rounded.")
    file = instruct(vscode, "landed.py", "round to cents")
    vscode.lens("Keep").wait_for()
    assert (groups(vscode), file.read_text()) == (1, AFTER)
    vscode.read()
    vscode.page.keyboard.press("Control+Alt+n")
    eventually(lambda: vscode.shown() == BEFORE and file.read_text() == BEFORE)
