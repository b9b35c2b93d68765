"""Turns that a code action starts."""

import asyncio
import threading

import pytest
from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from hermesd.core.pause import PAUSE_S
from tests.languages.servers import configure
from tests.lsp.editor import at
from tests.support.model import Raw, Reply, call
from tests.workspace.scenes import ROWS, replace, write

PROBLEM = types.Diagnostic(at(3), "bad row", source="linter")
TWO_HUNKS = ROWS.replace("row 03", "first").replace("row 20", "second")


async def fix(editor, path):
    await editor.execute((await editor.actions(path, 3, [PROBLEM]))["Fix: bad row"])


@pytest.mark.parametrize("profile", ["neovim@v0.11.0", "emacs@v29.1", "visual-studio-code"])
async def test_a_diagnostic_is_fixed_in_the_unsaved_buffer(connect, model, project, profile):
    path, editor = write(project, a=ROWS), await connect(encoding=None, profile=profile)
    await editor.open(path, ROWS + "unsaved\n")
    model.script(replace("a", "row 03", "fixed"), "Fixed it.")
    await fix(editor, path)
    (mark,) = await editor.until(lambda: editor.marks(path))
    assert (mark.range.start.line, mark.message) == (3, "Proposed change:\n- row 03\n+ fixed")
    assert "a, line 4: bad row (linter)" in model.requests[0].text
    assert "unsaved" in model.requests[0].text
    await editor.execute((await editor.actions(path, 3, [mark]))["Accept hunk"])
    await editor.shown("Fixed it.")
    assert (editor.text(path), path.read_text()) == (ROWS.replace("row 03", "fixed") + "unsaved\n", ROWS)
    assert (editor.marks(path), list(await editor.lenses(path))) == ([], [])


async def test_a_problem_that_the_editor_does_not_name_is_looked_up(hermesd, connect, model, project):
    configure(hermesd, "ruff")
    path, editor = write(project, a_py="print(above)\n"), await connect()
    await editor.open(path, "print(above)\nprint(unsaved)\nprint(below)\n")
    model.script("Seen.")
    await editor.execute((await editor.actions(path, 1))["Fix the problem here"])
    await editor.shown("Seen.")
    assert model.requests[0].text.count("Undefined name") == 1
    assert "Undefined name `unsaved` (ruff F821)" in model.requests[0].text


async def test_each_action_sends_its_own_prompt(connect, model, project):
    path, editor = write(project, a="x = 1\n/* hermes: double it */\n"), await connect()
    await editor.open(path)
    general = ["Explain this", "Document this", "Write tests for this"]
    assert list(await editor.actions(path, 0, [PROBLEM])) == ["Fix: bad row", *general]
    assert list(await editor.actions(path, 1, only=["quickfix"])) == ["Carry out: double it", "Fix the problem here"]
    prompts = ["It says: double it", "Find and fix", "Explain the code in a, line 2", "Document the", "Write tests"]
    for command, words in zip((await editor.actions(path, 1)).values(), prompts, strict=True):
        model.script(f"Answer to {words}")
        await editor.execute(command)
        await editor.shown(f"Answer to {words}")
        assert words in model.requests[-1].text


async def two_hunks_pending(connect, model, project):
    path, editor = write(project, a=ROWS), await connect()
    await editor.open(path)
    model.script(call("write_file", path="a", content=TWO_HUNKS), "Done")
    await fix(editor, path)
    await editor.until(lambda: editor.marks(path))
    return path, editor


async def test_hunks_follow_typing_and_are_decided_one_by_one(connect, model, project):
    path, editor = await two_hunks_pending(connect, model, project)
    await editor.type(path, "row 10\n", "row 10\ntyped\n")
    lenses = await editor.lenses(path)
    assert [(x.range.start.line, x.command.title) for x in lenses] == [
        (line, title) for line in (3, 21) for title in ("Accept hunk", "Reject hunk")
    ]
    await editor.execute(lenses[1].command, "Leave the top.")
    assert [mark.range.start.line for mark in editor.marks(path)] == [21]
    await editor.execute(lenses[2].command)
    await editor.shown("Done")
    assert editor.text(path) == ROWS.replace("row 20", "second").replace("row 10\n", "row 10\ntyped\n")
    assert "Rejected: a line 4" in model.result
    assert "Leave the top." in model.result
    await editor.execute(lenses[0].command)
    await editor.shown("no longer open")


async def test_all_hunks_can_be_rejected_at_once(connect, model, project):
    path, editor = await two_hunks_pending(connect, model, project)
    await editor.execute((await editor.actions(path))["Reject all of: Write a"])
    await editor.shown("Done")
    assert (editor.text(path), "rejected" in model.result) == (ROWS, True)


@pytest.mark.parametrize("choice", ["Allow", "Reject", "Never offered", None])
async def test_commands_and_files_that_are_not_open_ask_in_a_message(connect, model, project, choice):
    path, editor = write(project, a=ROWS), await connect()
    editor.choice = choice
    await editor.open(path)
    model.script(call("write_file", path="new", content="text\n"), call("terminal", command="touch made"), "Done")
    await fix(editor, path)
    await editor.shown("Done")
    edit, command = editor.questions
    assert ("+text" in edit.message, "touch made" in command.message) == (True, True)
    assert [(project / name).exists() for name in ("new", "made")] == [choice == "Allow"] * 2


async def test_an_editor_is_asked_only_when_its_user_calls_for_the_question(connect, model, project):
    path, editor = write(project, a=ROWS), await connect(name="An editor")
    await editor.open(path)
    usual = list(await editor.actions(path))
    model.script(call("terminal", command="touch made"), "Done")
    await fix(editor, path)
    await editor.shown("touch made")
    (lens,) = await editor.lenses(path)
    assert (lens.range.start.line, editor.questions) == (3, [])
    assert list(await editor.actions(path)) == [*usual, "Answer: touch made", "Stop"]

    async def choose(params):
        editor.questions.append(params)
        title, wait_s = answers.pop(0)
        await asyncio.sleep(wait_s)
        return title and types.MessageActionItem(title)

    # An answer that comes at once brings the dialog back, and closing that leaves the question open.
    editor.answer, answers = choose, [("Allow", 0), (None, 0), ("Reject", PAUSE_S + 0.1)]
    await editor.execute(lens.command)
    await editor.until(lambda: len(answers) == 1)
    assert (editor.questions[0].actions[0].title, len(await editor.lenses(path))) == ("Decide later", 1)
    await editor.execute(lens.command)
    await editor.shown("Done")
    assert ((project / "made").exists(), "rejected" in model.result) == (False, True)


@pytest.mark.parametrize("way", ["progress", "action"])
async def test_a_turn_shows_progress_and_can_be_stopped(connect, model, project, way):
    path, editor = write(project, a=ROWS), await connect()
    await editor.open(path)
    model.script(Reply("Thinking", hold=threading.Event()))
    await fix(editor, path)
    await editor.until(lambda: model.requests)
    ((token, reports),) = editor.client.progress_reports.items()
    if way == "progress":
        editor.client.window_work_done_progress_cancel(types.WorkDoneProgressCancelParams(token))
    else:
        await editor.execute((await editor.actions(path))["Stop"])
    await editor.shown("Stopped.")
    await editor.until(lambda: reports[-1].kind == "end")
    assert reports[0].cancellable


async def test_stopping_withdraws_pending_hunks(connect, model, project):
    path, editor = write(project, a=ROWS), await connect()
    await editor.open(path)
    model.script(replace("a", "row 03", "fixed"))
    await fix(editor, path)
    await editor.until(lambda: editor.marks(path))
    await editor.execute((await editor.actions(path))["Stop"])
    await editor.until(lambda: not editor.marks(path))
    assert editor.text(path) == ROWS


async def test_failures_are_shown(connect, model, project):
    path, editor = write(project, a=ROWS), await connect()
    await editor.open(path)
    model.script(Raw(400, "the model is on strike"))
    await fix(editor, path)
    await editor.shown("on strike")
    await editor.execute(types.Command("", "hermesd.run", arguments=["explain", "untitled:1", 0, 0, ""]))
    await editor.shown("Save this buffer")
    for name, arguments in [("hermesd.run", ["explain", path.as_uri(), -1, 0, ""]), ("hermesd.accept", []), ("x", [])]:
        with pytest.raises(JsonRpcInvalidParams):
            await editor.execute(types.Command("", name, arguments=arguments))
