"""What each release stored opens whole."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from hermesd.knowledge import memory, skills
from hermesd.knowledge.places import skills_folder
from tests.acp.test_protocol_files import holds
from tests.store.write_state import RELEASES, ROOT
from tests.workspace.scenes import tree, write

PROJECT = str(ROOT / "project")


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda path: path.name)
def release(request):
    return request.param


def test_a_state_directory_opens(fresh, model, release):
    shutil.copytree(release / "state", fresh.home, dirs_exist_ok=True)
    then = json.loads((release / "export.jsonl").read_text())
    assert holds(json.loads(fresh.run("sessions", "export", then["id"]).stdout), then)
    editor = fresh.editor().new()  # with the stored config
    assert editor.request("_hermesd/search", query="counting", cwd=PROJECT)["hits"][0]["sessionId"] == then["id"]
    assert [x["kind"] for x in editor.request("_hermesd/learned", cwd=PROJECT)["changes"]] == [
        "user",
        "skill",
        "memory",
    ]
    grants = editor.request("_hermesd/cli/grants", cwd=PROJECT)["grants"]
    assert sorted(grant["kind"] for grant in grants) == ["command", "edits"]
    assert [(x["when"], x["paused"]) for x in fresh.json("cron", "list")] == [("0 3 * * *", True)]
    assert "make check" in fresh.run("cron", "list").stdout
    assert [line.rpartition(") ")[2] for line in memory.load(fresh.home, PROJECT).always] == [
        "Likes tabs",
        "Builds use bazel",
    ]
    assert (
        skills.discover([skills.Root(skills_folder(fresh.home, PROJECT), "state")]).skills["drafted"].status == "draft"
    )
    assert str(ROOT / "source") in fresh.run("skills", "update", "installed", code=1).stderr
    fresh.configure()
    model.script("Still here")
    assert fresh.editor().load(then["id"]).say("Go on") == "Still here"


def test_an_export_is_imported(fresh, release):
    fresh.run("sessions", "import", release / "export.jsonl")
    then = json.loads((release / "export.jsonl").read_text())
    now = json.loads(fresh.run("sessions", "export", then["id"]).stdout)
    assert (now["messages"], now["blobs"], len(now["log"])) == (then["messages"], then["blobs"], len(then["log"]))


def test_a_stored_turn_can_be_undone(fresh, project, release):
    """The stored paths are moved to this test's folder, and nothing else is changed."""
    shutil.copytree(release / "state", fresh.home, dirs_exist_ok=True)
    with contextlib.closing(sqlite3.connect(fresh.home / "sessions.db")) as database, database:
        database.execute("UPDATE entries SET body = replace(body, ?, ?)", (PROJECT, str(project)))
        database.execute("UPDATE sessions SET cwd = ?", (str(project),))
    fresh.configure()
    write(project, a_txt="two\n", made="")
    editor = fresh.editor().load(json.loads((release / "export.jsonl").read_text())["id"])
    for command, files in (
        ("/undo", {"a.txt": b"two\n"}),
        ("/undo", {"a.txt": b"one\n"}),
        ("/redo", {"a.txt": b"two\n"}),
    ):
        editor.say(command)
        assert tree(project) == files
