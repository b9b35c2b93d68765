"""Proposals that the user changes, plans, and what outlives a restart."""

import pytest

from tests.editors.neovim.test_neovim_review import LINES, patch
from tests.support.model import Raw, call

pytestmark = pytest.mark.editors

EDIT = patch(("a.txt", "line 2", "two"), ("a.txt", "line 10", "ten"), ("a.txt", "line 18", "eighteen"))


def review(nvim):
    nvim.wait_request()
    nvim.keys(":Hermes review<CR>")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_users_version_of_a_proposal_lands(start, hermesd, model, project, ending):
    (file := project / "a.txt").write_text(LINES, newline=ending)
    model.script(EDIT, "Done.")
    nvim = start(hermesd, "a.txt")
    nvim.ask("Edit")
    review(nvim)
    nvim.keys("eA, roughly<Esc>10GA!<Esc>")
    nvim.screenshot("editing")
    nvim.keys(":w<CR>")
    assert file.read_text() == LINES
    nvim.answer("r")
    assert "ten" not in nvim.text().split("\n") and "ten!" not in nvim.text()
    nvim.answer("ga")
    nvim.wait_ready("Done.")
    mine = LINES.replace("line 2\n", "two, roughly\n").replace("line 18", "eighteen")
    assert file.read_bytes() == mine.replace("\n", ending).encode()
    assert "+two, roughly" in model.result


def test_the_users_changes_can_be_dropped(start, hermesd, model, project):
    model.script(call("write_file", path="new.txt", content="no newline"), "Done.")
    nvim = start(hermesd)
    nvim.ask("Write")
    review(nvim)
    nvim.keys("eccmine<C-s>")
    nvim.answer("E")
    assert nvim.text() == "no newline"
    nvim.keys("eA at the end<C-s>")
    nvim.answer("a")
    nvim.wait_ready("Done.")
    assert (project / "new.txt").read_text() == "no newline at the end"


@pytest.mark.parametrize("gone", ["neovim", "stopped daemon", "killed daemon", "both"])
def test_decisions_reasons_and_edits_come_back(start, fresh, model, project, gone):
    (file := project / "a.txt").write_text(LINES)
    model.script(EDIT, "Done.")
    nvim = start(fresh, "a.txt")
    nvim.ask("Edit")
    review(nvim)
    nvim.answer("a")
    nvim.answer("cTen is a name here<CR>")
    nvim.keys("eA!<C-s>q")
    nvim.wait_chat("You have edited it")
    if gone in ("neovim", "both"):
        nvim.close()
    if gone == "stopped daemon":
        fresh.run("daemon", "stop")
    elif gone != "neovim":
        fresh.kill()
    if nvim.running:
        nvim.wait_status("offline")
    else:
        nvim = start(fresh, "a.txt")
        nvim.keys(":Hermes<CR><Esc>")
    nvim.wait_request("You have decided 2 of 3 hunks.")
    assert "outcome unknown" not in nvim.chat and "Stopped" not in nvim.chat
    nvim.keys(":Hermes review<CR>")
    assert "rejected: Ten is a name here" in nvim.screenshot("restored")
    nvim.answer("a")
    nvim.wait_ready("Done.")
    assert file.read_text() == LINES.replace("line 2\n", "two\n").replace("line 18", "eighteen!")
    assert "Ten is a name here" in model.result


def test_an_unsent_message_outlives_neovim(start, hermesd):
    nvim = start(hermesd)
    nvim.keys(":Hermes<CR>Half a<CR>thought")
    nvim.wait_ready()
    nvim.close()
    nvim = start(hermesd)
    nvim.keys(":Hermes<CR>")
    assert nvim.text("hermesd://prompt") == "Half a\nthought"


def test_a_plan_is_sent_back_and_then_carried_out_in_the_same_turn(start, hermesd, model, project):
    plan = call("submit_plan", plan="## Round the totals\n\n1. Change `total`.\n2. Run the tests.")
    model.script(plan, plan, call("write_file", path="made.txt", content="x\n"), "Done.")
    nvim = start(hermesd)
    nvim.set_mode("plan")
    nvim.keys(":Hermes<CR>Round them<C-s>")
    nvim.wait_request("Carry out this plan?")
    assert nvim.chat.count("Run the tests.") == 1
    nvim.screenshot("plan")
    nvim.keys("gcAdd a test<CR>")
    nvim.wait_request("Plan, not approved")
    assert "Add a test" in model.result
    nvim.answer("ga")
    nvim.wait_request("+x")
    nvim.keys("ga")
    nvim.wait_ready("Done.")
    assert "Plan, approved" in nvim.chat and (project / "made.txt").exists()


def test_a_background_subagent_asks_between_turns(start, hermesd, model, project):
    hermesd.configure(delegation={"model": "test/child"})
    model.script(call("delegate_task", goal="Touch x", background=True), "It is under way.")
    model.script(call("terminal", command="touch x"), "Touched.", name="child")
    nvim = start(hermesd)
    nvim.ask("Go")
    nvim.wait_chat("It is under way.")
    nvim.wait_request("touch x")
    nvim.command("Hermes accept")
    nvim.until((project / "x").exists)


def test_a_refused_key_names_the_way_on(start, hermesd, model):
    model.script(Raw(401, "That key has expired"), "Back again.")
    nvim = start(hermesd)
    nvim.ask("Who is there?")
    nvim.wait_ready(":Hermes setup changes the key")
    nvim.command("Hermes /retry")
    nvim.wait_ready("Back again.")
    assert "Who is there?" in model.requests[-1].text


def test_the_model_is_told_what_the_editor_shows(start, hermesd, model, project):
    for name in ("shown.txt", "hidden.txt"):
        (project / name).write_text(LINES)
    model.script("Seen.")
    nvim = start(hermesd, "shown.txt", "hidden.txt")
    problem = "{ lnum = 6, col = 0, message = 'odd line', severity = vim.diagnostic.severity.ERROR }"
    nvim.lua(f"vim.diagnostic.set(vim.api.nvim_create_namespace('test'), 0, {{ {problem} }})")
    nvim.command("3,4Hermes ask Look")
    nvim.wait_ready("Seen.")
    sent = model.requests[0].text
    assert all(fact in sent for fact in ("shown.txt (lines 3-4 selected)", "hidden.txt", "shown.txt:7", "odd line")), (
        sent
    )
