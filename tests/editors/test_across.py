import pytest

from tests.editors.neovim.driver import Neovim
from tests.support.model import call

pytestmark = pytest.mark.editors


def test_a_turn_started_in_neovim_is_approved_in_vscode(vscode):
    (file := vscode.project / "across.py").write_text("size = 1\n")
    vscode.model.script(call("patch", path="across.py", old_string="1", new_string="2"), "Doubled.")
    with Neovim(vscode.hermesd, "across.py") as nvim:
        nvim.ask("Double the size")
        nvim.wait_request()

        vscode.command("hermesd: Open a Past or Running Session")
        vscode.pick("waiting for you", typed="Double the size")
        vscode.sees("Double the size")
        vscode.answer(vscode.lens("Accept"))

        vscode.sees("Doubled.")
        nvim.wait_ready("Doubled.")
        assert nvim.text(str(file)) == "size = 2"
    assert file.read_text() == "size = 2\n"


def test_a_turn_started_in_vscode_is_approved_in_neovim(vscode):
    vscode.model.script(call("terminal", command="touch handed-over"), "Touched.")
    vscode.say("Hand it over")
    vscode.approval.wait_for()
    with Neovim(vscode.hermesd) as nvim:
        nvim.will_pick("Hand it over  (waiting for you)")
        nvim.command("Hermes sessions")
        nvim.wait_request("touch handed-over")
        nvim.command("Hermes accept")
        nvim.wait_ready("Touched.")
    vscode.sees("Touched.")
    assert vscode.approval.count() == 0
    assert (vscode.project / "handed-over").exists()
