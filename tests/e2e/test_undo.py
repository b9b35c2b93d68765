"""/undo, /redo, /rewind, /diff and /fork, over edits and over what commands change."""

import re

import pytest

from tests.support.installation import commit_all, git
from tests.support.model import call
from tests.workspace.scenes import ROWS, diffs, patch, replace, tree, turn, update, write


def shell(command):
    return call("terminal", command=command)


@pytest.fixture
def editor(hermesd):
    return hermesd.editor().new("accept-edits")


def test_undo_and_redo_go_turn_by_turn(editor, model, project):
    write(project, a=ROWS, gone=b"caf\xe9\r\n", tool="run\n")
    (project / "tool").chmod(0o755)
    states = [tree(project)]
    turn(editor, model, replace("a", "row 01", "one"), replace("a", "one", "uno"))
    states.append(tree(project))
    turn(editor, model, patch("*** Add File: sub/new", "+n", "*** Delete File: gone", "*** Move File: tool -> moved"))
    states.append(tree(project))
    turn(editor, model, call("read_file", path="a"))
    for command, state in [("/undo", 1), ("/undo", 0), ("/undo", 0), ("/redo", 1), ("/redo", 2), ("/redo", 2)]:
        editor.say(command)
        assert tree(project) == states[state], (command, state)
        assert (project / ("moved" if state == 2 else "tool")).stat().st_mode & 0o777 == 0o755
    assert "nothing to undo" in editor.text
    assert "nothing to redo" in editor.text


def test_the_model_is_told_and_a_new_edit_ends_redo(editor, model, project):
    write(project, a=ROWS)
    turn(editor, model, replace("a", "row 01", "one"))
    assert "no argument" in editor.say("/undo 2")
    editor.say("/undo")
    turn(editor, model, replace("a", "row 02", "two"))
    assert "The user undid your last edits to: a." in model.requests[-1].text
    assert "nothing to redo" in editor.say("/redo")


def test_typing_between_and_after_the_edits_is_kept(editor, model, project):
    path = write(project, a=ROWS)

    def second(_):
        path.write_text(path.read_text().replace("row 10", "between"))
        return replace("a", "row 20", "twenty")

    turn(editor, model, replace("a", "row 01", "one"), second)
    path.write_text(edited := "after\n" + path.read_text())
    editor.say("/undo")
    assert path.read_text() == "after\n" + ROWS.replace("row 10", "between")
    editor.say("/redo")
    assert path.read_text() == edited


def test_a_conflict_is_shown_and_nothing_is_forced(editor, model, project):
    _, b = write(project, a="one\n", b="two\n")
    turn(editor, model, patch(update("a", "one", "1"), update("b", "two", "2")))
    b.write_text("mine\n")
    assert "-2\n+mine" in editor.say("/undo")
    assert tree(project) == {"a": b"1\n", "b": b"mine\n"}
    b.write_text("two\n")
    editor.say("/undo")
    assert tree(project) == {"a": b"one\n", "b": b"two\n"}


def test_a_created_file_that_the_user_added_to_is_not_deleted(editor, model, project):
    turn(editor, model, call("write_file", path="new", content="theirs\n"))
    write(project, new="theirs\nmine\n")
    assert "conflict" in editor.say("/undo")
    assert tree(project) == {"new": b"theirs\nmine\n"}


def test_undo_and_redo_outlast_restarts(fresh, model, project):
    path, editor = write(project, a=ROWS), fresh.editor()
    turn(editor, model, replace("a", "row 01", "one"))
    path.write_text(edited := path.read_text() + "mine\n")
    for command, expected in (("/undo", ROWS + "mine\n"), ("/redo", edited)):
        fresh.kill()
        fresh.editor().load(editor.session).say(command)
        assert path.read_text() == expected


def test_rewind_takes_back_files_and_conversation(editor, model, project):
    path = write(project, a=ROWS)
    for number, word in enumerate(["apple", "banana", "damson"]):
        model.script(replace("a", f"row {number}0", word), "Done")
        editor.prompt(f"Write {word}")
    for argument in ("", " 0", " 4", " two", " 00000000010"):
        assert "2. Write banana" in editor.say(f"/rewind{argument}")
    path.write_text(path.read_text() + "mine\n")
    editor.say("/rewind 2")
    assert path.read_text() == ROWS.replace("row 00", "apple") + "mine\n"
    model.script("Fine")
    editor.prompt("Go on")
    assert [word in model.requests[-1].text for word in ("apple", "banana", "damson")] == [True, False, False]
    editor.say("/undo")
    assert path.read_text() == ROWS + "mine\n"


def test_a_rewind_that_conflicts_forgets_nothing(editor, model, project):
    path = write(project, a="one\n")
    turn(editor, model, replace("a", "one", "banana"))
    path.write_text("mine\n")
    assert "conflict" in editor.say("/rewind 1")
    model.script("Fine")
    editor.prompt()
    assert ("banana" in model.requests[-1].text, path.read_text()) == (True, "mine\n")


def test_diff_shows_the_sessions_changes_and_not_the_users(editor, model, project):
    path, _ = write(project, a=ROWS, gone="x\n")
    assert "changed no file" in editor.say("/diff")
    turn(editor, model, replace("a", "row 01", "one"))
    turn(editor, model, patch(update("a", "one", "uno"), "*** Add File: new", "+n", "*** Delete File: gone"))
    path.write_text(path.read_text() + "mine\n")
    assert sorted(re.findall(r"^[-+].*", editor.say("/diff"), re.MULTILINE)) == sorted(
        [
            "--- a/a",
            "+++ b/a",
            "-row 01",
            "+uno",
            "--- /dev/null",
            "+++ b/new",
            "+n",
            "--- a/gone",
            "+++ /dev/null",
            "-x",
        ]
    )


def test_a_fork_has_the_past_and_its_own_future(hermesd, editor, model, project):
    path = write(project, a="one\n")
    turn(editor, model, replace("a", "one", "banana"))
    fork = hermesd.editor().load(re.search(r"[0-9a-f-]{36}", editor.say("/fork Other way"))[0])
    model.script("Fine", "Fine")
    editor.prompt("Only in the original")
    fork.prompt("In the fork")
    assert [words in model.requests[-1].text for words in ("banana", "Only in the original")] == [True, False]
    editor.request("session/delete", sessionId=editor.session)
    fork.say("/undo")
    assert path.read_text() == "one\n"


def test_what_a_command_changes_is_shown_and_undone_and_git_is_left_alone(editor, model, project):
    clean, *_ = write(project, clean="one\r\n", dirty="one\n", gone="x\n", staged="1\n")
    (project / "gone").chmod(0o755)
    commit_all(project)
    write(project, dirty="one\nmine\n", untracked="one\n", staged="2\n")
    git(project, "add", "staged")

    def internals():
        return {path: path.read_bytes() for path in (project / ".git").rglob("*") if path.is_file()}

    before, repository = tree(project), internals()
    command = "for f in clean dirty untracked; do sed s/one/1/ $f >t; mv t $f; done; rm gone; mkdir d; echo n >'d/é x'"
    assert "Files changed: clean, d/é x, dirty, gone, untracked" in turn(editor, model, shell(command))
    assert (str(clean), "one\n", "1\n") in diffs(editor.calls[0])
    after = tree(project)
    editor.say("/undo")
    assert (tree(project), (project / "gone").stat().st_mode & 0o777) == (before, 0o755)
    editor.say("/redo")
    assert (tree(project), internals()) == (after, repository)


@pytest.mark.parametrize("first", [True, False])
def test_files_that_a_command_also_commits_are_undone(editor, model, project, first):
    write(project, a="one\n")
    git(project, "init", "-q") if first else commit_all(project)
    commit = "git add -A; git -c user.name=T -c user.email=t@example.com commit -qm x"
    turn(editor, model, shell(f"echo 1 >a; echo n >new; {commit}"))
    editor.say("/undo")
    assert tree(project) == {"a": b"one\n"}


def test_undo_does_not_delete_a_file_that_a_command_stopped_ignoring(editor, model, project):
    (project / "data").mkdir()
    write(project, _gitignore="notes\ndata/\n", notes="precious\n", **{"data/rows": "precious\n"})
    commit_all(project)
    before = tree(project)
    turn(editor, model, shell("echo >.gitignore"))
    editor.say("/undo")
    assert tree(project) == before


def test_what_is_beyond_undo_is_named(editor, model, project):
    write(project, big="x" * 5_000_000)
    commit_all(project)
    assert "beyond undo: big, link]" in turn(editor, model, shell("echo >>big; ln -s big link"))
    assert "and 42 more" in turn(editor, model, shell("for n in $(seq 250); do echo >f$n; done")).split("\n")[-1]


def test_a_read_only_command_does_not_scan_the_tree(hermesd, model, project, tmp_path):
    commit_all(project)
    editor = hermesd.editor(env={"GIT_TRACE": str(trace := tmp_path / "trace")})
    turn(editor, model, shell("ls"))
    assert not trace.exists()
    turn(editor, model, shell("touch a"))
    assert "status" in trace.read_text()


def test_outside_a_repository_a_commands_changes_are_not_covered(editor, model, project):
    turn(editor, model, shell("echo n >new"))
    assert "nothing to undo" in editor.say("/undo")


def test_undo_outside_the_workspace_asks_again(editor, model, tmp_path):
    path = write(tmp_path, outside="one\n")
    turn(editor, model, replace(path, "one", "1"))
    editor.permit = "reject"
    editor.say("/undo")
    assert (len(editor.permissions), path.read_text()) == (2, "1\n")
