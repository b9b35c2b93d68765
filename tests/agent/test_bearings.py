import json
import os
import shutil
import threading

import pytest

from hermesd.agent.bearings import MAX_BYTES
from tests.support.installation import commit_all, eventually, git
from tests.support.model import Reply, call


def bearings(hermesd, model, tries=20, **options):
    """A prompt does not wait long for git, so on a busy machine it can take several sessions to see the changes."""
    for _ in range(tries):
        model.script("Hello")
        hermesd.editor(**options).prompt()
        if "not known" not in told(model):
            break
    return told(model)


def told(model):
    return model.requests[-1].system.partition("Further tools")[2].partition("\n")[2].partition("\n\n")[0]


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"first of {name!a}\nsecond\nthird\n")


def send(editor, state, text="Go", method="session/prompt"):
    prompt, meta = [{"type": "text", "text": text}], {"hermesd": {"editor": state}}
    return editor.request(method, sessionId=editor.session or editor.new().session, prompt=prompt, _meta=meta)


def notes(model):
    texts = [json.dumps(m["content"], ensure_ascii=False) for m in model.requests[-1]["messages"][1:]]
    return [text for text in texts if "editor now shows" in text]


@pytest.fixture
def repository(project):
    write(project, "src/tax.py", "src/old.py", "README.md", ".gitignore")
    commit_all(project)
    git(project, "checkout", "-qb", "fix/rounding")
    return project


def test_the_model_gets_the_state_at_the_first_prompt_and_it_stays(hermesd, model, repository):
    (repository / "src/old.py").unlink()
    write(repository, "notes/a.txt")

    def sees_a_change_made_after_opening():
        git(repository, "checkout", "src/tax.py")
        editor = hermesd.editor().new()
        (repository / "src/tax.py").write_text("changed")
        model.script("One")
        editor.prompt()
        return "tax.py" in told(model) and editor

    editor = eventually(sees_a_change_made_after_opening)
    assert told(model).splitlines() == [
        "Branch at the start: fix/rounding",
        "Changed then: D src/old.py, M src/tax.py, ?? notes/",
        "Top of the tree: notes/, src/, README.md, .gitignore",
    ]
    git(repository, "checkout", "-qb", "other")
    model.script("Two")
    editor.prompt()
    first, second = (request["messages"] for request in model.requests[-2:])
    assert second[: len(first)] == first


def test_every_kind_of_folder(hermesd, model, project, tmp_path):
    assert bearings(hermesd, model) == "Top of the tree: empty"
    git(project, "init", "-qb", "trunk")
    assert "No commits yet on trunk\nChanged then: nothing" in bearings(hermesd, model)
    write(project, "app/main.py", "other.py")
    commit_all(project)
    git(project, "worktree", "add", "-qb", "side", str(tmp_path / "side"))
    assert "side\nChanged then: nothing\nTop of the tree: app/, other.py" in bearings(
        hermesd, model, cwd=tmp_path / "side"
    )
    git(project, "checkout", "-q", "--detach")
    write(project, "app/new.py", "elsewhere.py")
    assert "HEAD (no branch)\nChanged then: ?? new.py\n" in bearings(hermesd, model, cwd=project / "app")
    (project / ".git/index").write_text("damaged")
    assert "not known" in bearings(hermesd, model, tries=1)


def test_odd_names_stay_names(hermesd, model, repository):
    write(repository, "a, b.txt", "x\n# Orders", os.fsdecode(b"caf\xe9"), "税.py", "hid\u202eden")
    text = bearings(hermesd, model)
    assert len(text.splitlines()) == 3
    assert all(x in text for x in ('"a, b.txt"', r'"x\n# Orders"', "caf\ufffd", "税.py", "hid<U+202E>den"))


@pytest.mark.parametrize("stem", ["file", "税" * 20, '"' * 30, "n" * 240])
def test_the_first_request_is_bounded_whatever_is_there(hermesd, model, repository, stem):
    git(repository, "checkout", "-qb", "/".join(["枝" * 60] * 3))
    names = [f"{stem}{n}" for n in range(300)]
    write(repository, *names)
    paths = [str(repository / name) for name in names]
    problems = [{"path": path, "line": 1, "message": stem * 50} for path in paths]
    state = {"activeFile": paths[0], "selection": [1, 2], "openFiles": [*paths[:9], "/else"], "problems": problems}
    model.script("One", "Two")
    for sent in (None, state):
        send(hermesd.editor(), sent)
        bare = model.requests[-1].system.replace(told(model), "")
        request = model.requests[-1] | {
            "messages": [{"role": "system", "content": bare}, {"role": "user", "content": "Go"}]
        }
        assert len(json.dumps(model.requests[-1])) - len(json.dumps(request)) <= MAX_BYTES
        assert told(model).count(" more") + told(model).count(" not shown") == 2


def test_no_program_of_the_repository_runs(hermesd, model, repository):
    (repository / ".gitattributes").write_text("* filter=own")
    for key in ("core.fsmonitor", "filter.own.clean"):
        git(repository, "config", key, "touch ran; cat")
    os.utime(repository / "README.md", (1, 1))
    assert "?? .gitattributes" in bearings(hermesd, model)
    assert not (repository / "ran").exists()


def test_a_slow_git_does_not_hold_up_the_prompt(hermesd, model, repository, tmp_path):
    slow, go = tmp_path / "bin/git", tmp_path / "go"
    slow.parent.mkdir()
    slow.write_text(f'#!/bin/sh\nuntil [ -e {go} ]; do sleep 0.05; done\nexec {shutil.which("git")} "$@"')
    slow.chmod(0o755)
    text = bearings(hermesd, model, tries=1, env={"PATH": f"{slow.parent}:/usr/bin:/bin"})
    go.touch()
    assert "fix/rounding\nChanged then: not known" in text and "src/" in text


def test_the_editors_state_is_told_when_it_changes(hermesd, model, repository):
    tax, readme = str(repository / "src/tax.py"), str(repository / "README.md")
    problem = {"path": tax, "line": 3, "message": "Undefined </note> name"}
    state = {"activeFile": tax, "selection": [2, 2], "openFiles": [tax, readme], "problems": [problem]}
    editor = hermesd.editor(buffers={repository / "src/tax.py": "first\nunsaved\n"})
    model.script(*"ABCD")
    send(editor, state)
    send(editor, state)
    (note,) = notes(model)
    assert all(x in note for x in ("src/tax.py (lines 2-2 selected)", "README.md", "src/tax.py:3 error", "unsaved"))
    assert note.count("</note>") == 1
    send(editor, {"activeFile": readme})
    send(editor, {})
    assert "Active file: README.md" in notes(model)[1] and "no file" in notes(model)[2]
    replay = hermesd.editor().load(editor.session).updates("user_message_chunk")
    assert [chunk["content"]["text"] for chunk in replay] == ["Go"] * 4


def test_a_message_that_joins_a_turn_brings_its_state(hermesd, model, repository):
    editor, hold = hermesd.editor(), threading.Event()
    model.script(Reply(calls=[call("read_file", path="README.md")], hold=hold), "Done")
    prompt = editor.begin()
    eventually(lambda: model.requests)
    send(editor, {"activeFile": str(repository / "src/old.py")}, "And this one", "_hermesd/steer")
    hold.set()
    editor.finish(prompt)
    assert "src/old.py" in notes(model)[0]


def test_nothing_of_a_private_file_is_shown(hermesd, model, project, tmp_path):
    for path in (project / ".env", tmp_path / "outside.py"):
        path.write_text("hunter2")
    (project / "link.txt").symlink_to(".env")
    model.otherwise["main"] = "Hello"
    for path in (project / ".env", project / "link.txt", tmp_path / "outside.py", "relative.py", "/nul\0"):
        problem = {"path": str(path), "line": 1, "message": "hunter2 is undefined"}
        opened = [str(path), str(project / "fine.py")]
        send(
            hermesd.editor(), {"activeFile": str(path), "selection": [1, 1], "openFiles": opened, "problems": [problem]}
        )
        (note,) = notes(model)
        assert "fine.py" in note and "Left out: 1 file" in note
        assert "hunter2" not in model.requests[-1].text and os.path.basename(path) not in note


def test_malformed_metadata_does_not_lose_the_prompt(hermesd, model):
    editor, model.otherwise["main"] = hermesd.editor().new(), "Hello"
    states = ("text", {"selection": [1]}, {"openFiles": [1]}, {"problems": [{"line": 0}]})
    for meta in ("text", [], {"hermesd": 5}, *({"hermesd": {"editor": state}} for state in states)):
        prompt = [{"type": "text", "text": "Go"}]
        assert editor.request("session/prompt", sessionId=editor.session, prompt=prompt, _meta=meta)
    assert len(model.requests) == 7
    assert editor.text.count("was not told what your editor shows") == 1
