"""Proposals and approvals in Neovim."""

import pytest

from tests.support.model import call

pytestmark = pytest.mark.editors

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def patch(*changes):
    """Each change is a file, a line of it and what replaces that line."""
    files = {}
    for name, old, new in changes:
        files[name] = files.get(name, f"*** Update File: {name}\n") + f"@@\n-{old}\n+{new}\n"
    return call("patch", mode="patch", patch=f"*** Begin Patch\n{''.join(files.values())}*** End Patch")


@pytest.mark.parametrize("lsp", [True, False])
def test_one_hunk_lands_in_an_unsaved_buffer_and_one_is_rejected_with_a_reason(start, hermesd, model, project, lsp):
    (project / "a.txt").write_text(LINES)
    model.script(patch(("a.txt", "line 2", "two"), ("a.txt", "line 18", "eighteen")), "Done.")
    nvim = start(hermesd, "a.txt", options={"lsp": lsp})
    if lsp:
        nvim.wait_lsp()
    nvim.keys("10GA, typed<Esc>")
    typed = nvim.text()
    nvim.keys(":Hermes<CR>Spell them out<C-s>")
    nvim.wait_request("+eighteen")
    nvim.keys("gd")
    assert nvim.value("vim.wo.diff") and nvim.text("hermesd://now") == typed
    assert nvim.text() == typed.replace("line 2\n", "two\n").replace("line 18", "eighteen")
    nvim.answer("a")
    assert nvim.text("a.txt") == typed
    nvim.answer("cKeep the digits<CR>")
    nvim.wait_ready("Done.")
    assert nvim.text("a.txt") == typed.replace("line 2\n", "two\n")
    assert (project / "a.txt").read_text() == LINES
    assert "only 1 of 2" in model.result and "`eighteen`. The user says: Keep the digits" in model.result
    assert "not saved" in model.result
    assert nvim.value("vim.fn.tabpagenr('$')") == 1
    nvim.keys("<C-w>hu")
    assert nvim.text() == typed


@pytest.mark.parametrize("lsp", [True, False])
@pytest.mark.parametrize("is_open", [True, False])
def test_a_saved_file_keeps_its_bytes_and_can_be_undone(start, hermesd, model, project, lsp, is_open):
    files = {
        "plain.txt": b"one\nold\n",
        "open-end.txt": "é😀\nold".encode(),
        "dos.txt": b"one\r\nold\r\n",
        "marked.txt": b"\xef\xbb\xbfone\nold\n",
        "mixed.txt": b"one\r\nold\nthree\r\n",
        "latin.txt": b"caf\xe9 cr\xe8me\nold\n",
    }
    for name, data in files.items():
        (project / name).write_bytes(data)
    model.script(patch(*((name, "old", "new") for name in files)), "Done.")
    nvim = start(hermesd, *(["-p", *files] if is_open else []), options={"lsp": lsp})
    nvim.ask("Edit")
    nvim.wait_request()
    nvim.command("Hermes accept")
    nvim.wait_ready("Done.")
    assert {name: (project / name).read_bytes() for name in files} == {
        name: data.replace(b"old", b"new") for name, data in files.items()
    }
    assert nvim.value("vim.trim(vim.fn.execute('ls! +'))") == ""
    for name in files:
        nvim.command(f"buffer {name}")
        assert "new" in nvim.text(), name
        nvim.keys("u")
        assert "old" in nvim.text(), name
        nvim.keys("<C-r>")


def test_files_are_decided_one_by_one(start, hermesd, model, project):
    for name in "abc":
        (project / name).write_text(LINES)
    model.script(patch(*((name, f"line {n}", f"{name}{n}") for name in "abc" for n in (3, 17))), "Done.")
    nvim = start(hermesd)
    nvim.ask("Edit")
    nvim.wait_request()
    nvim.keys(":Hermes review<CR>")
    nvim.answer("A")
    assert "b3" in nvim.text()
    nvim.answer("R<Tab>")
    nvim.answer("rq")
    assert nvim.value("vim.fn.tabpagenr('$')") == 1 and "waiting" in nvim.status
    nvim.keys(":Hermes review<CR>")
    nvim.answer("ga")
    nvim.wait_ready("Done.")
    assert (project / "a").read_text() == LINES.replace("line 3", "a3").replace("line 17", "a17")
    assert (project / "b").read_text() == LINES
    assert (project / "c").read_text() == LINES.replace("line 3", "c3")


def test_a_new_file_shows_its_problems_and_is_written_only_when_accepted(start, hermesd, model, project):
    write = {"path": "src/new.py", "content": "def broken(:\n"}
    model.script(call("write_file", **write), call("write_file", **write), "Done.")
    nvim = start(hermesd)
    nvim.ask("Write")
    nvim.wait_request("New problems in src/new.py")
    nvim.keys(":Hermes review<CR>")
    assert "New problems in src/new.py" in nvim.text("hermesd://notes")
    assert nvim.value("vim.bo.filetype") == "python"
    nvim.answer("gcIt does not parse<CR>")
    nvim.wait_request("✗")
    assert "It does not parse" in model.result and not (project / "src").exists()
    nvim.command("Hermes accept")
    nvim.wait_ready("Done.")
    assert (project / "src/new.py").read_text() == write["content"]


def test_typing_during_a_review_survives(start, hermesd, model, project):
    (project / "a.txt").write_text(LINES)
    model.script(patch(("a.txt", "line 18", "eighteen")), "Done.")
    nvim = start(hermesd, "a.txt")
    nvim.wait_lsp()
    nvim.ask("Edit")
    nvim.wait_request()
    nvim.keys("Omine<Esc>")
    nvim.command("Hermes accept")
    nvim.wait_ready("Done.")
    assert nvim.text() + "\n" == "mine\n" + LINES.replace("line 18", "eighteen")
    assert nvim.value("vim.fn.line('.')") == 1


def test_a_very_large_file_is_reviewed_by_its_hunks(start, hermesd, model, project):
    text = "".join(f"row {number} {'x' * 40}\n" for number in range(30_000))
    (project / "big").write_text(text)
    model.script(patch(*(("big", f"row {n} {'x' * 40}", f"short {n}") for n in (100, 29_000))), "Done.")
    nvim = start(hermesd)
    nvim.ask("Edit")
    nvim.wait_request()
    nvim.keys(":Hermes review<CR>")
    assert nvim.text() == "⋯ line 101\nshort 100\n⋯ line 29001\nshort 29000"
    nvim.answer("r")
    nvim.answer("a")
    nvim.wait_ready("Done.")
    assert (project / "big").read_text() == text.replace(f"row 29000 {'x' * 40}", "short 29000")


def test_a_command_is_shown_whole_then_streams_and_can_be_always_allowed(start, hermesd, model, project):
    (project / "wait.sh").write_text("echo started; until [ -e go ]; do sleep 0.02; done; echo changed > a.txt")
    (project / "a.txt").write_text("one\n")
    long = f"touch {'x' * 220}\ntouch *y* _z_"
    model.script(call("terminal", command=long), call("terminal", command="sh wait.sh"), "Done.")
    nvim = start(hermesd, "a.txt")
    nvim.keys(":Hermes<CR>Run<C-s>")
    nvim.wait_request(long.replace("\n", "\n┃ "))
    assert "gA Always allow `touch" in nvim.chat
    nvim.keys("gA")
    nvim.wait_request("sh wait.sh")
    assert "touch" in hermesd.run("grants", "list").stdout
    nvim.keys("ga")
    nvim.wait_chat("◐ $ sh wait.sh\n  │ started")
    (project / "go").touch()
    nvim.wait_ready("Done.")
    assert "✓ $ sh wait.sh" in nvim.chat and nvim.text("a.txt") == "changed"


def test_stopping_closes_the_review(start, hermesd, model, project):
    (project / "a.txt").write_text(LINES)
    model.script(patch(("a.txt", "line 2", "two")))
    nvim = start(hermesd, "a.txt")
    nvim.ask("Edit")
    nvim.wait_request()
    nvim.keys(":Hermes review<CR>:Hermes stop<CR>")
    nvim.wait_ready("Stopped.")
    nvim.wait("vim.fn.tabpagenr('$') == 1")
    assert "┃" not in nvim.chat and (project / "a.txt").read_text() == LINES


def test_a_code_action_lands_through_the_language_server(start, hermesd, model, project):
    (project / "a.txt").write_text("# hermes: shout\nquiet\n")
    model.script(call("patch", path="a.txt", old_string="quiet", new_string="LOUD"), "Done.")
    nvim = start(hermesd, "a.txt")
    nvim.wait_lsp()
    act = """local title = ...
    vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title:find(title) end })"""
    nvim.lua(act, "Carry out")
    nvim.wait("#vim.diagnostic.get(0) == 1")
    nvim.lua(act, "Accept all")
    nvim.until(lambda: (project / "a.txt").read_text().endswith("LOUD\n"))
    assert nvim.text().endswith("LOUD")
