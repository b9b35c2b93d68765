"""No key that was meant for something else answers a question."""

import threading

import pytest

from tests.editors.neovim.test_neovim_review import LINES, patch
from tests.support.model import Reply, call

pytestmark = pytest.mark.editors

CODE_ACTION = """local title = ...
vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title:find(title) end })"""


def touch(name):
    return call("terminal", command=f"touch {name}")


@pytest.mark.parametrize("keys", ["ga", "<F5>", ":Hermes accept<CR>"])
def test_an_answer_that_is_repeated_does_not_reach_the_next_request(start, hermesd, model, project, keys):
    model.script(touch("first"), touch("second"), "Done.")
    nvim = start(hermesd)
    nvim.command("nmap <F5> <Plug>(hermesd-accept)")
    nvim.keys(":Hermes<CR>Go<C-s>")
    nvim.wait_request("touch first")
    nvim.keep_typing(keys, until=lambda: "touch second" in nvim.chat)
    assert [(project / name).exists() for name in ("first", "second")] == [True, False]
    assert "too soon" in nvim.messages
    nvim.answer(keys)
    nvim.wait_ready("Done.")
    assert (project / "second").exists()


def test_a_held_key_accepts_one_hunk(start, hermesd, model, project):
    (project / "a").write_text(LINES)
    model.script(patch(("a", "line 2", "two"), ("a", "line 18", "eighteen")), "Done.")
    nvim = start(hermesd)
    nvim.ask("Edit")
    nvim.wait_request()
    nvim.keys(":Hermes review<CR>a")
    assert "0 of 2" in nvim.value("vim.wo.winbar")
    nvim.answer("a" * 30)
    nvim.answer("r")
    nvim.wait_ready("Done.")
    assert (project / "a").read_text() == LINES.replace("line 2\n", "two\n")


@pytest.mark.parametrize("opening", [":Hermes<CR>", ":Hermes ask<CR>", ":Hermes<CR><C-w>ki"])
def test_words_typed_into_a_chat_that_has_a_request_do_not_answer_it(start, hermesd, model, opening):
    model.script(touch("made"), "Done.")
    nvim = start(hermesd)
    nvim.keys(":Hermes<CR>Go<C-s>q")
    nvim.wait("require('hermesd').status():find('waiting')")
    nvim.answer(f"{opening}gather<Esc>")
    assert "waiting" in nvim.status


def test_a_message_begun_before_a_question_is_not_its_answer(start, hermesd, model):
    model.script(Reply(calls=[call("clarify", question="Which?")], hold=(hold := threading.Event())), "Done.")
    nvim = start(hermesd)
    nvim.keys(":Hermes<CR>Go<C-s>")
    model.asked(count=1)
    nvim.keys("iAlso add")
    assert nvim.text() == "Also add"
    hold.set()
    nvim.wait_request("Which?")
    nvim.keys(" tests<C-s>")
    assert "waiting" in nvim.status
    nvim.answer("iBlue<C-s>")
    nvim.wait_ready("Done.")
    assert (model.result, "Also add tests" in model.requests[-1].text) == ("The user answered: Blue", True)


def test_the_keys_that_open_a_picker_do_not_choose_in_it(start, hermesd, model, project):
    model.script(touch("made"), "Done.")
    nvim = start(hermesd)
    nvim.keys(":Hermes<CR>Go<C-s>")
    nvim.wait_request()
    nvim.keys("gd1<CR>")
    nvim.keys("<CR>")
    assert "waiting" in nvim.status
    nvim.keys("gd")
    nvim.answer("1<CR>")
    nvim.wait_ready("Done.")
    assert (project / "made").exists()


def test_a_code_actions_question_leaves_the_keyboard_alone_until_it_is_called_for(start, hermesd, model, project):
    (project / "a.txt").write_text("# hermes: tidy\n")
    model.script(Reply(calls=[touch("made")], hold=(hold := threading.Event())), "Done.")
    nvim = start(hermesd, "a.txt")
    nvim.wait_lsp()
    nvim.lua(CODE_ACTION, "Carry out")
    model.asked(count=1)
    nvim.keys("osize = ")
    hold.set()
    nvim.answer("1<CR>count = 2<CR><Esc>")
    assert nvim.text().endswith("size = 1\ncount = 2\n")
    nvim.until(lambda: "touch made" in nvim.messages)
    for keys in ("<Esc>", "1<CR>"):
        nvim.lua(CODE_ACTION, "Answer: touch made")
        nvim.answer(keys)
    assert len(model.requests) == 1
    nvim.lua(CODE_ACTION, "Answer: touch made")
    nvim.answer("2<CR>")
    nvim.until((project / "made").exists)
