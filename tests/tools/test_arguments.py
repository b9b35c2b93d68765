import json

import pytest

from tests.support.model import Call, call
from tests.workspace.scenes import tree, turn, write

WRITE = {"path": "a", "content": "new\n"}


@pytest.fixture
def run(hermesd, model, project):
    write(project, a="one\ntwo 2\n")
    editor = hermesd.editor().new("auto")
    return lambda *calls: turn(editor, model, *calls)


def test_an_argument_that_could_change_a_write_or_a_run_stops_it(run, project):
    script = "import hermes_tools as t\nprint(t.write_file('a', 'new', append=True)['error'])"
    patch = "*** Begin Patch\n*** Delete File: a\n*** End Patch"
    for name, step in {
        "append": call("write_file", **WRITE, append=True),
        "mode": call("write_file", **WRITE, mode="a"),
        "overwrite": call("write_file", **WRITE, overwrite=False),
        "encoding": call("write_file", **WRITE, encoding="base64"),
        "file_path": call("write_file", **WRITE, file_path="b"),
        "dry_run": call("patch", path="a", old_string="one", new_string="1", dry_run=True),
        "old_string": call("patch", mode="patch", patch=patch, path="a", old_string="one", new_string="1"),
        "env": call("terminal", command="rm a", env={"DRY": "1"}),
        "preview": call("tool_call", name="write_file", arguments=WRITE, preview=True),
        "tasks.read_only": call("delegate_task", tasks=[{"goal": "Tidy", "read_only": True}]),
        "`append`": call("execute_code", code=script),
        "remove_file": call("skill_manage", action="delete", name="debugging", file_path="old.sh"),
        "Did you mean `content`": call("write_file", path="a", contnet="x"),
    }.items():
        assert name in run(step)
        assert tree(project) == {"a": b"one\ntwo 2\n"}


def test_other_unknown_arguments_are_named_and_the_call_goes_ahead(run, project):
    assert run(call("read_file", path="a", limit=9, tail=1)).endswith(
        "two 2\n[Ignored, since the tool has no such argument: `tail`]"
    )
    assert "`todos.owner`" in run(call("todo", todos=[{"content": "Count", "owner": "me"}]))
    assert "`flags`" in run(call("execute_code", code="import hermes_tools as t\nt.search_files('x', flags='i')"))
    result = run(call("write_file", **WRITE, description="Renew", append=False, encoding="UTF-8", owner=None))
    assert ("`description`, `append`, `encoding`, `owner`" in result, tree(project)) == (True, {"a": b"new\n"})
    assert run(call("terminal", command="echo hi", explanation="Greet")).startswith("hi\n[Exit code 0.]\n[Ignored")


def test_other_agents_names_are_obeyed(run, project):
    (project / "sub").mkdir()
    run(call("terminal", cmd=["touch", "b c"], cwd="sub"), call("patch", filePath="a", oldString="one", new_str="1"))
    assert tree(project) == {"a": b"1\ntwo 2\n", "sub/b c": b""}
    assert run(
        call("execute_code", code="import hermes_tools as t\nprint(t.read_file(file_path='a', limit='1')['content'])")
    ).startswith("1\n\n[Exit")


def test_loose_types_are_read_as_they_are_meant(run, project):
    for step in (
        call("read_file", path="a", offset="2.0", limit=0),
        call("read_file", path=["a"], offset=" 2 ", limit="None"),
        call("tool_call", name="read_file", path="a", offset=2),
        call("tool_call", name="read_file", args='{"path": "a", "offset": 2}'),
        call("read_file", arguments={"path": "a", "offset": 2}),
        Call("read_file", json.dumps(json.dumps({"path": "a", "offset": 2})), "twice"),
    ):
        assert run(step) == "2\ttwo 2"
    assert run(call("search_files", pattern="a", target="Files", path="", context="")) == "a"
    run(call("patch", mode="", path="a", old_string=2, new_string=3, replace_all="yes"))
    run(call("write_file", path="b.json", content=["é"]), call("write_file", path="c", content=["x", "y"]))
    assert tree(project) == {"a": b"one\ntwo 3\n", "b.json": '[\n  "é"\n]\n'.encode(), "c": b"x\ny\n"}


def test_tasks_need_no_ids_and_none_is_lost(run):
    assert run(call("todo", todos="['Look', {'id': 1, 'content': 'Count'}, {'id': 1, 'content': 'Tell'}]")) == (
        "2. [pending] Look\n1. [pending] Count\n3. [pending] Tell"
    )
    assert run(call("todo", merge="True", todos={"content": "Look", "status": "In Progress"})).startswith("2. [in_pro")
    assert "not valid JSON" in run(call("todo", todos='[{"content": "Cut'))


@pytest.mark.parametrize("command", [["rm", "b", "&&", "a"], ["cd sub", "rm a"]])
def test_a_list_that_is_not_one_program_with_its_arguments_does_not_run(run, project, command):
    assert "Bad arguments" in run(call("terminal", command=command))
    assert list(tree(project)) == ["a"]
