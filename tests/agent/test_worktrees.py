import re
import shutil
from pathlib import Path

import pytest

from tests.support.editor import Refused, choose
from tests.support.installation import commit_all, git
from tests.support.model import call
from tests.workspace.scenes import ROWS, replace, tree, turn, write


@pytest.fixture
def path(project):
    path = write(project, a=ROWS)
    commit_all(project)
    return path


def enter(editor):
    return Path(re.search(r"works in (\S+)\. ", editor.say("/worktree"))[1])


def test_work_stays_apart_until_it_is_merged_around_the_users_own(hermesd, model, project, path):
    write(project, uncommitted="mine\n")
    state = git(project, "status", "--short"), git(project, "show-ref")
    folder = enter(editor := hermesd.editor().new("accept-edits"))
    turn(editor, model, replace("a", "row 01", "theirs"), call("terminal", command="cp uncommitted copy"))
    assert (path.read_text(), (git(project, "status", "--short"), git(project, "show-ref"))) == (ROWS, state)
    path.write_text(ROWS + "typed\n")
    assert "worktree is removed" in editor.say("/worktree merge")
    assert tree(project) == {
        "a": (ROWS.replace("row 01", "theirs") + "typed\n").encode(),
        "uncommitted": b"mine\n",
        "copy": b"mine\n",
    }
    assert (folder.exists(), git(project, "worktree", "list").count("\n")) == (False, 1)
    editor.say("/undo")
    assert tree(project) == {"a": (ROWS + "typed\n").encode(), "uncommitted": b"mine\n"}
    assert "nothing to undo" in editor.say("/undo")


def test_a_worktree_with_unmerged_work_is_never_removed(fresh, model, project, path):
    folder = enter(editor := fresh.editor())
    turn(editor, model, [replace("a", "row 01", "one"), replace("a", "row 20", "twenty")])
    fresh.stop()
    editor = fresh.editor().load(editor.session)
    assert "stays" in editor.say("/worktree leave")
    editor.permit = lambda request: choose("allow", acceptedHunks=[request["_meta"]["hermesd"]["hunks"][0]["id"]])
    assert "stays" in editor.say(f"/worktree merge {folder.name}")
    assert path.read_text() == ROWS.replace("row 01", "one")
    path.write_text(path.read_text().replace("row 20", "mine"))
    assert "same place on both sides" in editor.say(f"/worktree merge {folder.name}")
    editor.request("session/delete", sessionId=editor.session)
    assert "twenty" in (folder / "a").read_text()


def test_run_offers_its_worktree_at_the_end(hermesd, model, path):
    model.script(replace("a", "row 01", "one"), "Done")
    hermesd.run("run", "--worktree", "--mode", "accept-edits", "Go")
    assert (path.read_text(), "worktrees/" in model.requests[0].system) == (ROWS.replace("row 01", "one"), True)


def test_a_worktree_that_has_gone_stops_prompts_until_it_is_left(hermesd, model, path):
    shutil.rmtree(enter(editor := hermesd.editor()))
    with pytest.raises(Refused, match="/worktree leave"):
        editor.prompt()
    assert "is gone" in editor.say("/worktree leave")


def test_without_a_repository_nothing_goes_ahead(hermesd, model):
    assert "not in a git repository" in hermesd.run("run", "--worktree", "Go", code=1).stderr
    assert not model.requests


@pytest.mark.parametrize("undone", [False, True])
@pytest.mark.parametrize("second", ["second", "row 01"])
def test_a_second_merge_starts_from_what_the_first_carried_over(hermesd, model, path, second, undone):
    folder = enter(editor := hermesd.editor())
    turn(editor, model, replace("a", "row 01", "first"), replace("a", "row 20", "twenty"))
    editor.permit = lambda request: choose("allow", acceptedHunks=["h1"])
    assert "stays" in editor.say("/worktree merge")
    editor.permit = "allow"
    if undone:
        editor.say("/undo")
    editor.say(f"/worktree enter {folder.name}")
    turn(editor, model, replace("a", "first", second))
    assert "worktree is removed" in editor.say("/worktree merge")
    assert path.read_text() == ROWS.replace("row 01", second).replace("row 20", "twenty")
