"""`python -m tests.store.write_state` writes this version's state as a fixture. A released one never changes."""

import shutil
from pathlib import Path

from hermesd import __version__
from tests.knowledge.shelves import skill, skill_text
from tests.support.editor import choose
from tests.support.installation import Installation, commit_all
from tests.support.model import Model, Reply, call
from tests.workspace.scenes import replace, turn, write

ROOT = Path("/tmp/example")
RELEASES = Path(__file__).with_name("releases")


def work(hermesd, model, project):
    hermesd.configure(learning={"curate": False})
    write(project, a_txt="one\n")
    commit_all(project)
    editor = hermesd.editor(permit="allow-always")
    todos = [{"id": "1", "content": "Count", "status": "pending"}]
    turn(editor, model, Reply("Counting", [call("todo", todos=todos)], "Hmm"), replace("a.txt", "one", "two"))
    turn(editor, model, call("terminal", command="touch made"))
    editor.permit = lambda _: choose("reject", feedback="Not that")
    learning = [call("memory", action="add", content="Builds use bazel"), call("terminal", command="make clean")]
    turn(
        editor, model, [*learning, call("skill_manage", action="create", name="drafted", content=skill_text("drafted"))]
    )
    model.script("A summary", "Nothing.", name="small")
    for command in (
        "/undo",
        "/redo",
        "/worktree",
        "/worktree leave",
        "/mode plan",
        "/tools off web",
        "/rewind 3",
        "/compact",
        "/reflect",
    ):
        editor.say(command)
    hermesd.run("memory", "add", "--global", "Likes tabs")
    hermesd.run("skills", "install", skill(ROOT / "source", "installed").parent, "--yes")
    hermesd.run("cron", "add", "0 3 * * *", "Check", "--allow", "make check", "--timezone", "UTC")
    hermesd.run("cron", "pause", "1")
    return hermesd.run("sessions", "export", editor.session).stdout


def main():
    (project := ROOT / "project").mkdir(parents=True)
    hermesd, model = Installation(ROOT), Model()
    try:
        exported = work(hermesd.use(model, project), model, project)
        hermesd.stop()
        passing = shutil.ignore_patterns("logs", "run", "daemon.lock", "worktrees")
        shutil.copytree(hermesd.home, RELEASES / __version__ / "state", ignore=passing)
        (RELEASES / __version__ / "export.jsonl").write_text(exported)
    finally:
        hermesd.stop()
        model.close()
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
