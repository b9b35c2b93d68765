import pytest

from tests.support.installation import eventually
from tests.support.model import call

pytestmark = pytest.mark.editors

BEFORE = "one = 1\ntwo = 2\nthree = 3\nfour = 4\nfive = 5\n"
AFTER = BEFORE.replace("1", "100").replace("5", "500")


def two_hunks(name):
    return call("patch", path=name, old_string=BEFORE, new_string=AFTER)


def test_one_hunk_lands_in_an_unsaved_buffer_and_the_other_is_rejected_with_a_reason(vscode, model, project):
    (file := project / "unsaved.py").write_text(BEFORE)
    vscode.open("unsaved.py")
    vscode.page.keyboard.press("Control+End")
    vscode.page.keyboard.insert_text("# mine")
    eventually(lambda: vscode.shown() == BEFORE + "# mine")
    model.script(two_hunks("unsaved.py"), "Understood.")
    vscode.say("Scale them")

    vscode.diff.locator(".line-insert").first.wait_for(state="attached")
    assert vscode.shown(vscode.diff) == AFTER + "# mine"
    vscode.answer(vscode.lens("Accept").first)
    vscode.lens(r"Accepted \(take back\)").wait_for()
    vscode.read()
    vscode.lens("Reject with a reason").click()
    vscode.answer_input("five is fixed")
    vscode.sees("Understood.")

    assert "accepted only 1 of 2 hunks" in model.result
    assert "unsaved.py line 5, `five = 5` to `five = 500`. The user says: five is fixed" in model.result
    vscode.diff.wait_for(state="detached")
    eventually(lambda: vscode.shown() == BEFORE.replace("1", "100") + "# mine")
    assert file.read_text() == BEFORE
    vscode.editor.click()
    vscode.page.keyboard.press("Control+z")
    eventually(lambda: vscode.shown() == BEFORE + "# mine")


def test_an_edit_to_a_closed_file_is_saved_and_the_editor_can_undo_it(vscode, model, project):
    (file := project / "closed.py").write_bytes(before := BEFORE.replace("\n", "\r\n").encode())
    model.script(two_hunks("closed.py"), "Scaled.")
    vscode.say("Scale them")
    vscode.lens("Accept").first.wait_for()
    assert file.read_bytes() == before
    vscode.read()
    vscode.page.keyboard.press("Control+Alt+Enter")
    vscode.sees("Scaled.")
    assert file.read_bytes() == AFTER.replace("\n", "\r\n").encode()
    assert model.result.startswith("Edited closed.py.\nclosed.py: no new problems")

    vscode.button("Open the file").click()
    eventually(lambda: vscode.shown() == AFTER)
    vscode.editor.click()
    vscode.page.keyboard.press("Control+z")
    eventually(lambda: vscode.shown() == BEFORE)


def test_files_are_decided_one_by_one_with_new_problems_in_view(vscode, model, project):
    (project / "gone.py").write_text("x = 1\n")
    (project / "kept.py").write_text(BEFORE)
    patch = (
        "*** Begin Patch\n*** Add File: __broken__.py\n+def f(:\n*** Delete File: gone.py\n"
        "*** Update File: kept.py\n@@\n-one = 1\n+one = 100\n@@\n-five = 5\n+five = 500\n*** End Patch"
    )
    model.script(call("patch", mode="patch", patch=patch), "Noted.")
    vscode.say("Tidy up")
    vscode.sees("New problems in __broken__.py")
    vscode.diff.locator(".squiggly-error").wait_for(state="attached")
    vscode.read()
    vscode.page.locator(".editor-actions").get_by_role("button", name="Reject This File").click()
    vscode.page.locator(".tab.active", has_text="gone.py (proposed)").wait_for()
    vscode.read()
    vscode.page.locator(".editor-actions").get_by_role("button", name="Accept This File").click()
    eventually(lambda: vscode.shown(vscode.diff) == AFTER)
    vscode.read()
    vscode.page.keyboard.press("Control+Alt+n")
    vscode.sees("Line 1, rejected")
    vscode.button("Accept the rest").click()
    vscode.sees("Noted.")
    assert not (project / "__broken__.py").exists()
    assert not (project / "gone.py").exists()
    assert (project / "kept.py").read_text() == BEFORE.replace("5", "500")


def test_rejecting_all_writes_nothing_and_passes_the_reason(vscode, model, project):
    (file := project / "refused.py").write_text(BEFORE)
    model.script(two_hunks("refused.py"), "Left alone.")
    vscode.say("Scale them")
    vscode.approval.get_by_role("textbox").fill("use a constant")
    vscode.approval.get_by_role("textbox").press("Enter")
    vscode.sees("Left alone.")
    assert "Nothing was written" in model.result
    assert "use a constant" in model.result
    assert file.read_text() == BEFORE


def test_the_reason_in_the_card_goes_with_the_last_decision_in_the_diff(vscode, model, project):
    (project / "card.py").write_text(BEFORE)
    model.script(call("patch", path="card.py", old_string="1", new_string="100"), "Left alone.")
    vscode.say("Scale it")
    vscode.reason.fill("one is fixed")
    vscode.answer(vscode.lens("Reject"))
    vscode.sees("Left alone.")
    assert "Nothing was written" in model.result
    assert "one is fixed" in model.result


def test_the_accept_key_in_a_filled_reason_box_accepts_with_the_remark(vscode, model, project):
    (file := project / "remark.py").write_text(BEFORE)
    model.script(two_hunks("remark.py"), "Scaled.")
    vscode.say("Scale them")
    vscode.lens("Accept").first.wait_for()
    vscode.read()
    vscode.reason.press_sequentially("add a test next")
    vscode.reason.press("Control+Alt+Enter")
    vscode.sees("Scaled.")
    assert file.read_text() == AFTER
    assert "add a test next" in model.result


def test_a_very_large_file_is_reviewed_as_its_hunks(vscode, model, project):
    filler = "".join(f"filler line {number}\n" for number in range(70_000))
    (file := project / "large.txt").write_text(filler + BEFORE)
    model.script(two_hunks("large.txt"), "Scaled.")
    vscode.say("Scale them")
    eventually(lambda: vscode.shown(vscode.diff) == "⋯ line 70001\none = 100\n⋯ line 70005\nfive = 500\n")
    vscode.button("Accept line 70005 of large.txt").click()
    vscode.button("Reject the rest").click()
    vscode.sees("Scaled.")
    assert file.read_text() == filler + BEFORE.replace("5", "500")


def test_a_file_that_the_editor_cannot_decode_keeps_its_bytes(vscode, model, project):
    (file := project / "latin.txt").write_bytes(b"caf\xe9 au lait\n" + BEFORE.encode())
    model.script(two_hunks("latin.txt"), "Scaled.")
    vscode.say("Scale them")
    vscode.lens("Accept").first.wait_for()
    vscode.button("Accept all").click()
    vscode.sees("Scaled.")
    assert file.read_bytes() == b"caf\xe9 au lait\n" + AFTER.encode(), model.result


def test_a_code_action_is_reviewed_in_place(vscode, model, project):
    (file := project / "action.py").write_text("# hermes: double it\nsize = 2\n")
    model.script(call("patch", path="action.py", old_string="2", new_string="4"), "See [this](command:noop).")
    vscode.open("action.py")
    vscode.page.keyboard.press("Control+.")
    vscode.page.locator(".action-widget").get_by_text("Carry out: double it").wait_for()
    vscode.page.keyboard.press("Enter")
    vscode.answer(vscode.lens("Accept hunk"))
    message = vscode.page.locator(".notification-list-item-message", has_text="See ")
    message.wait_for()
    assert message.locator("a").count() == 0
    assert file.read_text().endswith("size = 4\n")
    vscode.command("Notifications: Clear All Notifications")
