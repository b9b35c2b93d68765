from tests.support.model import call
from tests.workspace.scenes import turn


def offered(editor, model):
    model.script("Fine")
    editor.prompt()
    return {tool["function"]["name"] for tool in model.requests[-1]["tools"]}


def test_sets_nest_and_the_nearest_switch_wins(hermesd, model, project, tmp_path):
    sets = {"risky": ["terminal", "writing"], "writing": ["write_file", "patch", "risky"]}
    hermesd.configure(tools={"sets": sets, "disabled": ["risky"], "projects": {str(project): {"enabled": ["patch"]}}})
    watched = {"read_file", "patch", "write_file", "terminal", "process"}
    assert offered(hermesd.editor(cwd=tmp_path), model) & watched == {"read_file"}
    assert offered(editor := hermesd.editor(), model) & watched == {"read_file", "patch"}
    assert "There is no tool" in turn(editor, model, call("tool_call", name="terminal", arguments={"command": "true"}))
    editor.say("/tools on terminal")
    assert offered(editor, model) & watched == watched - {"write_file"}


def test_a_name_that_is_no_tool_is_reported(hermesd, model):
    hermesd.configure(tools={"disabled": ["termnal"]})
    model.script("Fine")
    assert "no tool or toolset 'termnal'" in (editor := hermesd.editor()).say("Go")
    assert "no tool or toolset" in editor.say("/tools off nothing")
