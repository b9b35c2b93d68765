import itertools
import json

import pytest

from tests.support.model import Reply, call
from tests.workspace.scenes import replace, turn, write


def test_a_turn_ends_with_a_summary_after_90_steps(hermesd, model, project):
    write(project, a="x\n" * 100)
    model.script(*(call("read_file", path="a", offset=n + 1, limit=1) for n in range(90)), "So far")
    editor = hermesd.editor()
    assert (editor.prompt(), editor.text, len(model.requests)) == ("max_turn_requests", "So far", 91)


def test_a_call_that_keeps_failing_stops_the_turn(hermesd, model):
    model.otherwise["main"] = lambda _: call("read_file", path="absent")
    editor = hermesd.editor()
    assert (editor.prompt(), len(model.requests)) == ("max_turn_requests", 4)
    assert "same failing call" in editor.text


def test_reads_run_eight_at_a_time(hermesd, model, project):
    write(project, log="")
    model.script([call("terminal", command=f"tail -f log -n {n}") for n in range(10)])
    editor = hermesd.editor()
    prompt = editor.begin()
    for shown in range(8):
        editor.wait(lambda _, shown=shown: sum(x["status"] == "in_progress" for x in editor.calls) > shown)
    hermesd.editor().new()  # By now a ninth would have begun.
    assert sorted(x["status"] for x in editor.calls) == ["in_progress"] * 8 + ["pending"] * 2
    editor.cancel()
    editor.finish(prompt)


def test_calls_on_one_path_keep_their_order(hermesd, model, project):
    path = write(project, a="0\n")
    (project / "link").symlink_to(path)
    edits = [replace(["a", "link"][n % 2], str(n), str(n + 1)) for n in range(6)]
    assert "1\t6" in turn(hermesd.editor().new("accept-edits"), model, [*edits, call("read_file", path="a")])


def test_each_request_extends_the_last(hermesd, model, project):
    (project / "sub").mkdir()
    write(project / "sub", AGENTS_md="Be terse.", a="x\n")
    editor = hermesd.editor()
    turn(editor, model, call("read_file", path="sub/a"), call("memory", action="add", content="Tests run with nox"))
    editor.say("/mode plan")
    turn(editor, model, call("tool_search", query="schedule"))
    for before, after in itertools.pairwise(model.requests):
        assert (after["messages"][: len(before["messages"])], after["tools"]) == (before["messages"], before["tools"])


def test_the_first_request_keeps_to_its_budget(hermesd, model):
    model.script("Hello")
    hermesd.editor().prompt("Hello")
    assert len(json.dumps(model.requests[0], separators=(",", ":"))) < 9500


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (call("absent"), "absent"),
        (call("read_file"), "path"),
        (call("read_file", path=["a", "b"]), "path"),
        (Reply(calls=[call("write_file", path="a", content="hal")], finish="length"), "output limit"),
    ],
    ids=range(4),
)
def test_a_bad_call_is_explained_and_does_not_run(hermesd, model, project, step, reason):
    assert reason in turn(hermesd.editor().new("auto"), model, step)
    assert not list(project.iterdir())


def test_a_question_takes_whatever_form_the_editor_offers(hermesd, model):
    with_forms = hermesd.editor(capabilities={"elicitation": {"form": {}}})
    with_forms.handlers["elicitation/create"] = lambda _: {"action": "accept", "content": {"answer": "Teal"}}
    assert "Teal" in turn(with_forms, model, call("clarify", question="Which colour?"))
    plain = hermesd.editor(permit="choice-2")
    assert "Blue" in turn(plain, model, call("clarify", question="Which?", choices=["Red", "Blue"]))
    assert "reply" in turn(plain, model, call("clarify", question="Why?"))
