"""The user keeps or reverts the agent's changes after they have landed."""

import random
import threading

import pytest

from tests.support.editor import Refused
from tests.support.model import Reply, call
from tests.workspace.scenes import ROWS, patch, put, replace, shell, state, tree, turn, update, write

FIRST, SECOND = ROWS.replace("row 02", "first"), ROWS.replace("row 20", "second")
BOTH = FIRST.replace("row 20", "second")


def changes(editor, scope="turn"):
    return editor.request("_hermesd/changes", sessionId=editor.session, scope=scope)


def hunks(editor, scope="turn"):
    return [hunk for file in changes(editor, scope)["files"] for hunk in file["hunks"]]


def texts(editor, scope="turn"):
    return [(hunk["oldText"], hunk["newText"]) for hunk in hunks(editor, scope)]


def decide(editor, action, chosen, scope="turn", **more):
    ids = [hunk["id"] for hunk in chosen]
    return editor.request("_hermesd/review", sessionId=editor.session, action=action, hunks=ids, scope=scope, **more)


def applied(text, chosen):
    lines = (text or "").splitlines(keepends=True)
    for hunk in reversed(chosen):
        start, old = hunk["oldStart"] - 1, hunk["oldText"].splitlines(keepends=True)
        assert lines[start : start + len(old)] == old
        lines[start : start + len(old)] = [hunk["newText"]]
    return "".join(lines)


@pytest.fixture
def editor(hermesd):
    return hermesd.editor().new("auto")


@pytest.fixture
def path(editor, model, project):
    """A file in which one turn has made two hunks."""
    path = write(project, a=ROWS)
    turn(editor, model, replace("a", "row 02", "first"), shell("sed -i 's/row 20/second/' a"))
    return path


def test_edits_and_commands_are_listed_without_the_users_changes(editor, path):
    path.write_text(now := BOTH.replace("first\n", "above\nfirst\nbelow\n").replace("row 10\n", ""))
    [file] = changes(editor)["files"]
    assert (file["path"], file["newText"]) == (str(path), now)
    assert file["oldText"] == now.replace("first", "row 02").replace("second", "row 20")
    assert [(x["oldStart"], x["oldText"], x["newText"]) for x in file["hunks"]] == [
        (4, "row 02\n", "first\n"),
        (22, "row 20\n", "second\n"),
    ]
    assert {"_hermesd/changes", "_hermesd/review"} < {*editor.hello["agentCapabilities"]["_meta"]["hermesd"]["methods"]}


@pytest.mark.parametrize("now", [SECOND, BOTH.replace("first", "my own"), BOTH.replace("first\n", "")])
def test_a_hunk_that_the_user_undid_or_wrote_over_is_not_listed(editor, path, now):
    path.write_text(now)
    assert texts(editor) == [("row 20\n", "second\n")]


def test_a_deletion_that_the_user_undid_is_not_listed(editor, model, project):
    path = write(project, a=(text := "def a():\n    one\n\n\ndef b():\n    two\n\n\ndef c():\n    three\n"))
    turn(editor, model, replace("a", "def b():\n    two\n\n\n", ""))
    assert len(hunks(editor)) == 1
    path.write_text(f"mine\n{text}mine\n")
    assert hunks(editor) == []


def test_a_revert_keeps_unsaved_typing_and_the_model_and_learning_are_told(hermesd, model, project):
    hermesd.configure(learning={"reflect": True})
    model.otherwise["small"] = "Nothing."
    path, editor = write(project, a=ROWS), hermesd.editor(buffers={}).new("accept-edits")
    turn(editor, model, call("write_file", path="a", content=BOTH))
    listed = hunks(editor)
    editor.buffers[path] = f"typed\n{BOTH}"
    [left] = decide(editor, "revert", listed[1:], feedback="Keep the digits.")["files"]
    assert path.read_text() == left["newText"] == f"typed\n{FIRST}"
    assert [hunk["id"] for hunk in left["hunks"]] == [listed[0]["id"]]
    record = " ".join(model.asked("small", 1)[0]["messages"][-1]["content"].split())
    assert "-row 20 +second" in record and "Said: Keep the digits." in record
    turn(editor, model)
    told = model.requests[-1].text
    assert "reverted 1 hunk in a" in told and "`row 20` to `second`" in told and "Keep the digits." in told


def test_a_reverted_secret_reaches_no_model(hermesd, model, project):
    hermesd.configure(learning={"reflect": True})
    model.otherwise["small"] = "Nothing."
    path, editor = write(project, _env="KEY=real-secret\n"), hermesd.editor().new("auto")
    turn(editor, model, shell("echo KEY=none >.env"))
    decide(editor, "revert", hunks(editor))
    turn(editor, model)
    assert path.read_text() == "KEY=real-secret\n"
    assert not [request for request in (*model.requests, *model.asked("small", 1)) if "real-secret" in request.text]


def test_what_is_kept_stays_kept_after_a_restart_and_an_import_and_can_be_undone(hermesd, editor, path, tmp_path):
    decide(editor, "keep", hunks(editor)[:1])
    hermesd.kill()
    again = hermesd.editor()
    again.load(editor.session)
    assert texts(again) == texts(again, "session") == [("row 20\n", "second\n")]
    decide(again, "revert", hunks(again))
    (tmp_path / "export").write_text(hermesd.run("sessions", "export", editor.session).stdout)
    again.request("session/delete", sessionId=editor.session)
    hermesd.run("sessions", "import", str(tmp_path / "export"))
    again.load(editor.session)
    assert (hunks(again, "session"), path.read_text()) == ([], FIRST)
    again.say("/undo")
    assert path.read_text() == ROWS


@pytest.mark.parametrize("action", ["keep", "revert"])
def test_one_stale_id_stops_the_whole_request(editor, path, action):
    listed = hunks(editor)
    path.write_text(now := BOTH.replace("second", "my own"))
    with pytest.raises(Refused, match="Nothing was done"):
        decide(editor, action, listed)
    assert (path.read_text(), hunks(editor)) == (now, listed[:1])


def test_a_repeated_request_does_not_reach_a_twin(editor, model, project):
    path = write(project, a="x\none\nx\n")
    turn(editor, model, replace("a", "x", "y", replace_all=True))
    decide(editor, "revert", first := hunks(editor)[:1])
    with pytest.raises(Refused):
        decide(editor, "revert", first)
    assert path.read_text() == "x\none\ny\n"


def test_during_a_turn_hunks_can_be_listed_and_kept_but_not_reverted(editor, model, project):
    path, hold = write(project, a=ROWS), threading.Event()
    model.script(call("write_file", path="a", content=BOTH), Reply("Done", hold=hold))
    prompt = editor.begin()
    model.asked(count=2)
    decide(editor, "keep", hunks(editor)[:1])
    with pytest.raises(Refused, match="a turn is running"):
        decide(editor, "revert", hunks(editor))
    hold.set()
    editor.finish(prompt)
    decide(editor, "revert", hunks(editor))
    assert path.read_text() == FIRST


def test_undo_redo_rewind_and_diff_after_a_revert_that_spans_turns(editor, model, path):
    turn(editor, model, replace("a", "first", "again"), replace("a", "row 28", "third"))
    assert texts(editor)[0] == ("first\n", "again\n") and texts(editor, "session")[0] == ("row 02\n", "again\n")
    turn(editor, model)
    whole = path.read_text()
    turn(editor, model)
    decide(editor, "revert", hunks(editor, "session")[:1], "session")
    path.write_text(mine := path.read_text().replace("row 02", "mine"))
    shown = editor.say("/diff")
    assert "+second" in shown and "+third" in shown and not any(x in shown for x in ("first", "again", "mine"))
    assert editor.say("/undo").startswith("Undid") and path.read_text() == SECOND.replace("row 02", "mine")
    assert editor.say("/undo").startswith("Undid") and path.read_text() == ROWS.replace("row 02", "mine")
    editor.say("/redo"), editor.say("/redo")
    assert path.read_text() == mine
    path.write_text(mine.replace("mine", "row 02"))
    editor.say("/rewind 4")
    assert path.read_text() == whole and len(hunks(editor, "session")) == 3


def test_reverting_the_last_turns_hunk_leaves_the_one_before_it(editor, model, path):
    turn(editor, model, replace("a", "first", "again"), replace("a", "row 28", "third"))
    decide(editor, "revert", hunks(editor))
    assert path.read_text() == BOTH and texts(editor, "session")[0] == ("row 02\n", "first\n")
    assert "already reverted" in editor.say("/undo") and path.read_text() == BOTH
    editor.say("/undo")
    assert path.read_text() == ROWS


def test_reverting_everything_restores_bytes_modes_and_folders(editor, model, project):
    files = {
        "mixed": b"one\r\nold\ngone\r\nlast",
        "wide": "é\r\nold\r\n".encode("utf-16"),
        "latin": b"caf\xe9 cr\xe8me\nold\n",
        "image": b"\x89PNG\0\0\1",
        "empty": b"",
        "run.sh": b"echo\n",
    }
    put(project, files)
    (project / "run.sh").chmod(0o755)
    before = state(project)
    command = "sed -i /gone/d mixed; echo more >>mixed; printf '\\0\\2' >>image; rm empty run.sh; touch blank"
    edits = [replace(name, "old", "new") for name in ("wide", "latin")]
    turn(editor, model, *edits, shell(command), call("write_file", path="new/deep/b", content="b\n"))
    listed = {file["path"].removeprefix(f"{project}/"): file for file in changes(editor)["files"]}
    assert listed.keys() == {*files, "blank", "new/deep/b"}
    assert (listed["blank"]["oldText"], listed["empty"]["newText"]) == (None, None)
    assert decide(editor, "revert", hunks(editor)) == {"files": []}
    assert state(project) == before
    assert editor.say("/diff") == "This session has changed no file."


def test_reverting_a_new_file_leaves_what_the_user_added(editor, model, project):
    turn(editor, model, call("write_file", path="a", content="one\ntwo\n"))
    write(project, a="one\nmine\ntwo\n")
    decide(editor, "revert", hunks(editor))
    assert tree(project) == {"a": b"mine\n"}


@pytest.mark.parametrize(
    "steps",
    [
        [shell("mv a z")],
        [shell("mv a z; echo more >>z")],
        [shell("mv a b"), replace("b", "row 02", "first"), shell("mv b z")],
        [shell("cp a z"), shell("rm a")],
        [patch("*** Update File: a\n*** Move to: z\n@@\n-row 02\n+first")],
    ],
)
@pytest.mark.parametrize("together", [True, False])
def test_a_moved_file_goes_only_if_its_original_comes_back(editor, model, project, steps, together):
    write(project, a=ROWS)
    turn(editor, model, *steps)
    with pytest.raises(Refused, match="z may hold the only copy"):
        decide(editor, "revert", hunks(editor)[1:])
    if not together:
        decide(editor, "revert", hunks(editor)[:1])
    decide(editor, "revert", hunks(editor))
    assert tree(project) == {"a": ROWS.encode()}


def test_a_revert_lands_whole_or_not_at_all(hermesd, model, project):
    paths, editor = write(project, a=ROWS, b=ROWS), hermesd.editor(buffers={}).new("auto")
    turn(editor, model, patch(update("a", "row 02", "first"), update("b", "row 20", "second")))
    editor.on_save = lambda text: SECOND if paths[0].read_text() == ROWS == text else text
    with pytest.raises(Refused, match="did not keep it"):
        decide(editor, "revert", hunks(editor))
    assert [path.read_text() for path in paths] == [FIRST, SECOND] and len(hunks(editor)) == 2


def test_what_cannot_be_listed_is_named(editor, model, project):
    write(project, a="a\n", b="b\n", c="c\n", big="row\n" * 600_000)
    turn(editor, model, shell("chmod +x a; rm b; ln -s a b; sed -i 's/$/\\r/' c; echo more >>big"))
    listed = changes(editor)
    assert listed["files"] == []
    assert [note.rpartition(": ")[2] for note in listed["notes"]] == ["big.", "a, b, c."]


@pytest.mark.parametrize("seed", range(3))
def test_hunks_stay_exact_among_repeated_lines(editor, model, project, seed):
    """With few distinct lines, diffs have many readings. Whichever is listed, a revert takes out exactly that."""
    chance, path = random.Random(seed), write(project, a="a\n\nb\n}\n" * 5)

    def changed(text):
        lines = text.split("\n")
        for _ in range(chance.randint(1, 3)):
            at = chance.randint(0, len(lines))
            lines[at : at + chance.randint(0, 2)] = chance.choices(["a", "b", "c", "", "}"], k=chance.randint(0, 3))
        return "\n".join(lines) or "a"

    for _ in range(25):
        turn(editor, model, shell(f"printf %s '{changed(path.read_text())}' >a"))
        if chance.random() < 0.5:
            path.write_text(changed(path.read_text()))
        for file in changes(editor, scope := chance.choice(["turn", "session"]))["files"]:
            assert applied(file["oldText"], file["hunks"]) == file["newText"] == path.read_text()
            chosen, action = chance.choice(file["hunks"]), chance.choice(["keep", "revert"])
            decide(editor, action, [chosen], scope)
            rest = [hunk for hunk in file["hunks"] if action == "keep" or hunk != chosen]
            assert path.read_text() == applied(file["oldText"], rest)
