"""The inline edit, which is reviewed in the file's own buffer."""

import threading

import pytest

from tests.editors.neovim.test_neovim_review import LINES, patch
from tests.support.model import Raw, Reply, call

pytestmark = pytest.mark.editors

EDIT = patch(("a.txt", "line 2", "two"), ("a.txt", "line 10", "ten"))
OVERLAY = """local words = {}
for _, mark in ipairs(vim.api.nvim_buf_get_extmarks(vim.fn.bufnr("a.txt"), -1, 0, -1, { details = true })) do
  for _, row in ipairs(mark[4].virt_lines or {}) do
    table.insert(words, vim.trim(vim.iter(row):map(function(chunk) return chunk[1] end):join("")))
  end
end
return table.concat(words, "\\n")"""


@pytest.fixture
def nvim(start, hermesd, project):
    (project / "a.txt").write_text(LINES)
    return start(hermesd, "a.txt")


def wait_overlay(nvim, text):
    nvim.until(lambda: text in nvim.lua(OVERLAY))


def test_a_selection_is_edited_and_reviewed_in_place(nvim, model, project):
    model.script(Reply(calls=[EDIT], hold=(hold := threading.Event())), "Done.")
    nvim.command("nnoremap <buffer> <LocalLeader>a <Cmd>let g:mine = 1<CR>")
    nvim.keys("2GV10G:Hermes edit<CR>spell them out<CR>")
    wait_overlay(nvim, "working  spell them out")
    sent = model.asked(count=1)[0].text
    assert "@a.txt#L2-10 in place: spell them out" in sent and "line 9" in sent and "line 11" not in sent
    hold.set()
    wait_overlay(nvim, "\\a Accept")
    assert nvim.lua(OVERLAY).startswith("two\n") and nvim.text() + "\n" == LINES
    nvim.screenshot("inline")
    nvim.answer("\\a")
    wait_overlay(nvim, "accepted")
    nvim.answer("\\cTen is a name here<CR>")
    nvim.until(lambda: "ready" in nvim.status and not nvim.lua(OVERLAY))
    assert (project / "a.txt").read_text() == nvim.text() + "\n" == LINES.replace("line 2\n", "two\n")
    assert "Ten is a name here" in model.result and nvim.value("vim.fn.winnr('$')") == 1
    nvim.keys("\\au")
    assert (nvim.value("vim.g.mine"), nvim.text() + "\n") == (1, LINES)


def test_typing_goes_on_while_the_edit_arrives(nvim, model, project):
    model.script(Reply(calls=[EDIT], hold=(hold := threading.Event())), "Done.")
    nvim.keys(":2,10Hermes edit spell them out<CR>ggObefore ")
    model.asked(count=1)
    hold.set()
    wait_overlay(nvim, "Accept")
    nvim.keys("after<Esc>")
    nvim.answer("\\A")
    nvim.wait_status("ready")
    assert nvim.text() + "\n" == "before after\n" + LINES.replace("line 2\n", "two\n").replace("line 10", "ten")
    assert (project / "a.txt").read_text() == LINES


def test_in_accept_edits_the_result_is_kept_or_reverted_in_place(nvim, model, project):
    model.script(EDIT, "Done.")
    nvim.set_mode("accept-edits")
    nvim.keys(":%Hermes edit spell them out<CR>")
    wait_overlay(nvim, "\\a Keep")
    assert "line 2\n" in nvim.lua(OVERLAY) and "two" in nvim.text()
    nvim.screenshot("inline-landed")
    nvim.answer("\\r")
    nvim.until(lambda: "line 2\n" not in nvim.lua(OVERLAY))
    nvim.answer("\\a")
    nvim.until(lambda: not nvim.lua(OVERLAY))
    assert (project / "a.txt").read_text() == LINES.replace("line 10", "ten")


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ("It is fine as it is.", "It is fine as it is."),
        (Raw(400, "no such luck"), "no such luck"),
        (call("terminal", command="touch x"), "┃ touch x"),
    ],
)
def test_whatever_is_no_edit_of_the_file_shows_in_the_chat(nvim, model, reply, shown):
    model.script(reply)
    nvim.keys(":Hermes edit tidy it<CR>")
    nvim.wait_chat(shown)
    assert nvim.value("vim.fn.bufwinid('hermesd://chat')") != -1 and nvim.value("vim.fn.expand('%:t')") == "a.txt"


def test_an_instruction_during_a_turn_is_kept_for_later(nvim, model):
    model.script(Reply("Busy", hold=(hold := threading.Event())), EDIT)
    nvim.ask("Something else")
    nvim.wait_chat("Busy")
    nvim.keys(":Hermes edit spell them out<CR>")
    nvim.until(lambda: "A turn is running" in nvim.messages)
    hold.set()
    nvim.wait_status("ready")
    nvim.keys(":Hermes edit<CR><CR>")
    assert "in place: spell them out" in model.asked(count=2)[1].text
