"""The right side of a proposal's diff can be edited, and is exactly what lands."""

import pytest

from tests.support.installation import eventually
from tests.support.model import call

pytestmark = pytest.mark.editors

BEFORE = "one = 1\ntwo = 2\nthree = 3\nfour = 4\nfive = 5\n"
AFTER = BEFORE.replace("1", "100").replace("5", "500")


def propose(vscode, name, before=BEFORE):
    (file := vscode.project / name).write_bytes(before.encode())
    vscode.model.script(call("patch", path=name, old_string=BEFORE, new_string=AFTER), "Over.")
    vscode.say("Scale them")
    vscode.lens("Accept").first.wait_for()
    return file


def type_after(vscode, line, text):
    vscode.diff.locator(".view-lines:not(.line-delete) > .view-line", has_text=line).click()
    vscode.page.keyboard.press("End")
    vscode.page.keyboard.insert_text(text)


def shows(vscode, text):
    eventually(lambda: vscode.shown(vscode.diff) == text)


def test_typing_and_hunk_decisions_land_together_with_the_files_line_endings(vscode, model):
    file = propose(vscode, "typed.txt", BEFORE.replace("\n", "\r\n"))
    type_after(vscode, "three", "  # é\nextra = 0")
    type_after(vscode, "five", "0")
    typed = AFTER.replace("3\n", "3  # é\nextra = 0\n").replace("500", "5000")
    shows(vscode, typed)
    vscode.approval.get_by_text("+extra = 0").wait_for()

    # A rejection takes the typing in that hunk along, and taking it back returns both.
    vscode.answer(vscode.lens("Reject").last)
    shows(vscode, typed.replace("5000", "5"))
    vscode.answer(vscode.lens(r"Rejected \(take back\)"))
    shows(vscode, typed)
    vscode.answer(vscode.lens("Reject").first)
    shows(vscode, landing := typed.replace("100", "1"))
    vscode.lens(r"Rejected \(take back\)").wait_for()
    vscode.screenshot("edited-proposal")
    assert file.read_text() == BEFORE
    vscode.answer(vscode.lens("Accept"))
    vscode.sees("Over.")
    assert file.read_bytes() == landing.replace("\n", "\r\n").encode()
    assert "accepted only 1 of 2 hunks" in model.result
    assert "+extra = 0" in model.result
    vscode.diff.wait_for(state="detached")


def test_undo_takes_a_rejection_back_and_discarded_typing_does_not_land(vscode, model):
    file = propose(vscode, "undone.txt")
    vscode.answer(vscode.lens("Reject").first)
    shows(vscode, AFTER.replace("100", "1"))
    vscode.page.keyboard.press("Control+z")
    shows(vscode, AFTER)
    vscode.log.get_by_text("Line 1, rejected").wait_for(state="detached")

    type_after(vscode, "three", "3")
    vscode.button("Discard your changes to undone.txt").click()
    shows(vscode, AFTER)
    type_after(vscode, "three", "4")
    vscode.sees("With your changes")
    vscode.command("View: Close All Editors")
    vscode.page.get_by_role("button", name="Don't Save").click()
    vscode.log.get_by_text("With your changes").wait_for(state="detached")
    vscode.button("Accept all").click()
    vscode.sees("Over.")
    assert file.read_text() == AFTER
    assert "changed your version" not in model.result


def test_rejecting_all_writes_no_typing_and_offers_it_back(vscode):
    file = propose(vscode, "dropped.txt")
    type_after(vscode, "three", "3")
    vscode.sees("With your changes")
    vscode.button("Reject all").click()
    vscode.sees("Over.")
    vscode.diff.wait_for(state="detached")
    assert file.read_text() == BEFORE
    vscode.page.get_by_role("button", name="Open my version").click()
    eventually(lambda: vscode.shown() == AFTER.replace("3", "33"))
    vscode.command("View: Revert and Close Editor")


def test_typing_outlives_a_kill_a_reload_and_a_change_to_the_file(vscode, model):
    file = propose(vscode, "kept.txt", BEFORE + "\n\nlast = 6\n")
    vscode.answer(vscode.lens("Reject").first)
    shows(vscode, AFTER.replace("100", "1") + "\n\nlast = 6\n")
    type_after(vscode, "three", "  # before")
    vscode.restart_daemon("kill")
    vscode.page.keyboard.insert_text(" and after")  # The diff has kept the keyboard.
    shows(vscode, typed := AFTER.replace("100", "1").replace("3", "3  # before and after") + "\n\nlast = 6\n")

    vscode.reload()
    vscode.sees("With your changes")
    eventually(lambda: vscode.page.locator(".tabs-container .tab").count() == 1)
    shows(vscode, typed)

    file.write_text(file.read_text().replace("6", "7"))
    vscode.restart_daemon("stop")
    shows(vscode, typed := typed.replace("6", "7"))
    vscode.answer(vscode.lens("Accept"))
    vscode.sees("Over.")
    assert file.read_text() == typed
