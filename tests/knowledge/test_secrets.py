"""Nothing of a secrets file reaches a model, but for what the user let the agent read."""

import pytest

from tests.support.editor import choose
from tests.support.model import call
from tests.workspace.scenes import ROWS, meanwhile, patch, replace, turn, write


def sent(model):
    return "".join(request.text for request in model.requests)


def reflected(editor, model):
    model.script('{"lessons": []}', name="small")
    editor.say("/reflect")
    return model.asked("small")[-1].text


@pytest.mark.parametrize(
    "edit",
    [
        call("write_file", path=".env", content="DEBUG=1\n"),
        call("write_file", path="alias.txt", content="DEBUG=1\n"),
        patch("*** Delete File: .env"),
        patch("*** Update File: .env", "*** Move to: notes.txt"),
    ],
)
def test_a_rejected_edit(hermesd, model, project, edit):
    (project / "alias.txt").symlink_to(write(project, _env="STRIPE=marmot\n"))
    editor = hermesd.editor(permit=lambda _: choose("reject", feedback="Leave that"))
    turn(editor, model, edit)
    assert "Leave that" in reflected(editor, model)
    assert "marmot" not in sent(model)


def test_an_edit_that_is_partly_accepted_merged_or_overtaken(hermesd, model, project):
    path = write(project, _env=f"A=1 marmot\n{ROWS}B=1 marmot\n")
    answers = iter(["review-hunks", "allow", "reject"])
    editor = hermesd.editor(permit=lambda _: next(answers))
    assert "only 1 of 2" in turn(editor, model, replace(".env", "=1", "=2", replace_all=True))
    editor.permit = meanwhile(lambda: path.write_text(path.read_text() + "C=marmot\n"))
    assert "meanwhile were kept" in turn(editor, model, replace(".env", "A=2", "A=3"))
    editor.permit = meanwhile(lambda: path.write_text(path.read_text().replace("A=3", "A=marmot")))
    assert "Nothing was written" in turn(editor, model, replace(".env", "A=3", "A=4"))
    write(project, secrets_toml="[marmot]\n[other]\n")
    editor.permit = "reject"
    assert "line 2: error" in turn(editor, model, replace("secrets.toml", "[other]", '["\\u006darmot"]'))
    reflected(editor, model)
    assert "marmot" not in sent(model)


@pytest.mark.parametrize(
    "step",
    [
        call("read_file", path=".env"),
        call("terminal", command="cat alias.txt"),
        call("terminal", command="cat .e*; touch made"),
        call("search_files", pattern="STRIPE", path=".env"),
    ],
)
def test_what_the_agent_was_allowed_to_read_stays_out_of_reflection(hermesd, model, project, step):
    (project / "alias.txt").symlink_to(write(project, _env="STRIPE=marmot-like\nbare-marmot\n"))
    model.script(step, "It is marmot-like.")
    (editor := hermesd.editor()).prompt()
    assert "marmot" in model.result
    record = reflected(editor, model)
    assert ("It is [secret]." in record, "marmot" in record) == (True, False)
