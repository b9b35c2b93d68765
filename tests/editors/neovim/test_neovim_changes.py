"""The review afterwards, of edits that landed unasked."""

import pytest

from tests.editors.neovim.test_neovim_review import LINES, patch
from tests.support.model import call

pytestmark = pytest.mark.editors

LIST = "hermesd://changes"


def test_a_turns_changes_are_kept_and_reverted_by_hunk_and_by_file(start, hermesd, model, project):
    (file := project / "a.txt").write_text(LINES)
    (project / "old.txt").write_text("old\n")
    files = "*** Begin Patch\n*** Add File: made.txt\n+made\n*** Delete File: old.txt\n*** End Patch"
    edit = patch(("a.txt", "line 2", "two"), ("a.txt", "line 10", "ten"), ("a.txt", "line 18", "eighteen"))
    model.script(edit, call("patch", mode="patch", patch=files), "Changed.", "Understood.")
    nvim = start(hermesd, "a.txt")
    nvim.set_mode("accept-edits")
    nvim.keys(":Hermes<CR>Spell them out<C-s>")
    nvim.wait_ready("gD Review the changes")
    nvim.keys("<Esc>gD")
    nvim.until(lambda: "a.txt +3 -3  3 hunks" in nvim.text(LIST))
    assert "made.txt +1 -0  new" in nvim.text(LIST) and "old.txt +0 -1  deleted" in nvim.text(LIST)
    assert nvim.text("hermesd://before") + "\n" == LINES
    nvim.screenshot("changes")

    nvim.answer("a")
    nvim.until(lambda: "2 hunks" in nvim.text(LIST))
    nvim.answer("cTen is a name here<CR>")
    nvim.until(lambda: "1 hunk" in nvim.text(LIST))
    nvim.answer("A")
    nvim.until(lambda: "a.txt" not in nvim.text(LIST))
    nvim.answer("R")
    nvim.until(lambda: "made.txt" not in nvim.text(LIST))
    nvim.answer("r")
    nvim.wait("vim.fn.tabpagenr('$') == 1")
    kept = LINES.replace("line 2\n", "two\n").replace("line 18", "eighteen")
    assert file.read_text() == nvim.text("a.txt") + "\n" == kept
    assert sorted(path.name for path in project.iterdir()) == ["a.txt", "old.txt"]
    nvim.ask("Go on")
    nvim.wait_ready("Understood.")
    assert "Ten is a name here" in model.requests[-1].text


def test_the_whole_session_is_reverted_after_a_restart_and_the_users_typing_stays(start, hermesd, model, project):
    nvim = start(hermesd)
    nvim.set_mode("accept-edits")
    for name in ("first", "second"):
        (project / name).write_text(LINES)
        model.script(patch((name, "line 2", "two")), f"Changed {name}")
        nvim.ask("Edit")
        nvim.wait_ready(f"Changed {name}")
    nvim.close()
    nvim = start(hermesd, "second")
    nvim.keys("Gomine<Esc>:Hermes changes<CR>")
    nvim.until(lambda: "second" in nvim.text(LIST))
    assert "first" not in nvim.text(LIST)
    nvim.keys("s")
    nvim.until(lambda: "first" in nvim.text(LIST))
    nvim.answer("gr")
    nvim.wait("vim.fn.tabpagenr('$') == 1")
    assert ((project / "first").read_text(), nvim.text("second")) == (LINES, LINES + "mine")


def test_a_held_key_reverts_one_hunk(start, hermesd, model, project):
    (project / "a.txt").write_text(LINES)
    model.script(patch(("a.txt", "line 2", "two"), ("a.txt", "line 18", "eighteen")), "Changed.")
    nvim = start(hermesd)
    nvim.set_mode("accept-edits")
    nvim.ask("Edit")
    nvim.wait_ready("Changed.")
    nvim.keys(":Hermes changes<CR>")
    nvim.until(lambda: "2 hunks" in nvim.text(LIST))
    nvim.answer("r")
    nvim.keep_typing("r", until=lambda: "1 hunk" in nvim.text(LIST))
    assert (project / "a.txt").read_text() == LINES.replace("line 18", "eighteen")


def test_with_nothing_to_review_no_tab_opens(start, hermesd):
    nvim = start(hermesd)
    nvim.command("Hermes changes session")
    nvim.until(lambda: "nothing to review in this session" in nvim.messages)
    assert nvim.value("vim.fn.tabpagenr('$')") == 1
