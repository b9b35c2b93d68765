import json
import uuid

import pytest

from tests.support.model import call


@pytest.fixture
def sample(project):
    def make(text="Where is the walrus?", **changes):
        messages = [
            {"role": "user", "content": text, "timestamp": "2026-01-31T09:30:00Z"},
            {"role": "assistant", "content": "In the café.", "timestamp": "2026-01-31T11:31:00+02:00"},
        ]
        return {"id": str(uuid.uuid4()), "cwd": str(project), "messages": messages, **changes}

    return make


def load(hermesd, *sessions, code=0):
    return hermesd.run("sessions", "import", "-", input="".join(json.dumps(s) + "\n" for s in sessions), code=code)


def test_a_session_survives_export_delete_and_import_with_its_undo(hermesd, model, project):
    (project / "a.txt").write_text("one\n")
    model.script(call("patch", path="a.txt", old_string="one", new_string="two"), "Changed \x1b[2Jit.")
    session = hermesd.json("run", "--mode", "auto", "Change\nit")["sessionId"]
    shown = hermesd.run("sessions", "show", session[:8]).stdout
    assert "> Change\n> it\n\n✓ Edit a.txt\nChanged \\x1b[2Jit.\n" in shown
    exported = hermesd.run("sessions", "export", session).stdout
    hermesd.run("sessions", "delete", session)
    assert hermesd.json("sessions", "list") == []
    assert "Imported 1 session." in hermesd.run("sessions", "import", "-", input=exported).stdout
    assert "Skipped 1" in hermesd.run("sessions", "import", "-", input=exported).stdout
    assert hermesd.run("sessions", "show", session).stdout == shown
    editor = hermesd.editor().load(session)
    assert editor.opened["modes"]["currentModeId"] == "ask"
    editor.say("/undo")
    assert (project / "a.txt").read_text() == "one\n"


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        ("chmod 700 a; ln -s a link; rmdir old", "Nothing was changed. Could not be restored: a, link, old."),
        ("echo two >a; chmod 700 old", "Partly undid the edits to a. Could not be restored: old."),
        ("mkdir d; echo >d/x", "Undid the edits to d/x. The session was imported, so these new folders stay: d."),
    ],
)
def test_undo_names_the_changes_that_an_import_dropped(hermesd, model, project, command, reply):
    (project / "a").write_text("one\n")
    (project / "old").mkdir()
    model.script(call("terminal", command=command), "Done")
    session = hermesd.json("run", "--mode", "auto", "Go")["sessionId"]
    exported = hermesd.run("sessions", "export", session).stdout
    hermesd.run("sessions", "delete", session)
    hermesd.run("sessions", "import", "-", input=exported)
    assert hermesd.editor().load(session).say("/undo").startswith(reply)
    assert ((project / "a").read_text(), (project / "d/x").exists()) == ("one\n", False)


def test_the_least_form_can_be_continued(hermesd, model, sample):
    load(hermesd, session := sample())
    assert hermesd.json("sessions", "list") == [
        {
            "id": session["id"],
            "cwd": session["cwd"],
            "title": "Where is the walrus?",
            "updatedAt": "2026-01-31T09:31:00+00:00",
            "running": False,
        }
    ]
    model.script("Yes")
    hermesd.run("run", "--continue", "Still?")
    assert "In the café." in model.requests[0].text


def test_the_list_is_this_folders_and_spans_pages(hermesd, sample, tmp_path):
    load(hermesd, *(sample() for _ in range(60)), elsewhere := sample(cwd=str(tmp_path)))
    hermesd.editor().new()
    assert len(hermesd.run("sessions", "list").stdout.splitlines()) == 60
    assert elsewhere["id"] in hermesd.run("sessions", "list", "--all").stdout


@pytest.mark.parametrize(
    "spell",
    [
        lambda a, b: f"\ufeff{json.dumps(a)}\r\n\r\n\ufeff{json.dumps(b)}".encode(),
        lambda a, b: f"{json.dumps(a)}\n{json.dumps(b, ensure_ascii=False)}\n".encode("utf-16"),
        lambda a, b: f"{json.dumps(a, indent=2)}\n{json.dumps(b, indent=2)}\n".encode(),
        lambda a, b: json.dumps([a, b, a], indent=2).encode(),
    ],
    ids=["joined", "utf-16", "jq", "array"],
)
def test_import_reads_files_as_tools_save_them(hermesd, sample, tmp_path, spell):
    (tmp_path / "in").write_bytes(spell(sample(), second := sample("a\u2028b")))
    assert "Imported 2" in hermesd.run("sessions", "import", tmp_path / "in").stdout
    messages = hermesd.json("sessions", "show", second["id"])["messages"]
    assert [message["content"] for message in messages] == ["a\u2028b", "In the café."]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cwd": "relative"}, "absolute path"),
        ({"id": "a\x1b[2J"}, "control characters"),
        ({"id": "first"}, "line 1 has another session"),
        ({"messages": [{"role": "user", "content": "x", "timestamp": "01/02/2026"}]}, "not ISO 8601"),
        ({"messages": [{"role": "robot", "content": "x", "timestamp": "2026-01-02"}]}, "'robot'"),
        ({"messages": [{"role": "user", "content": "x"}]}, "`timestamp`"),
    ],
)
def test_one_bad_line_is_named_and_imports_nothing(hermesd, sample, changes, message):
    error = load(hermesd, sample(id="first"), sample("Other", **changes), code=1).stderr
    assert "line 2" in error
    assert message in error
    assert hermesd.json("sessions", "list") == []


def test_an_imported_log_cannot_write_outside_its_folder(hermesd, sample, project, tmp_path):
    planted = "50d858e0985ecc7f60418aaf0cc5ab587f42c2570a884095a9e8ccacd0f6545c"  # the digest of "example"
    files = [{"path": f"{project}/{name}", "before": planted, "after": None} for name in ("../outside", "inside")]
    entries = [{"type": "isolated", "worktree": str(tmp_path)}, {"type": "edited", "files": files}]
    load(hermesd, session := sample(log=[{"at": 1, "entry": entry} for entry in entries], blobs=["ZXhhbXBsZQ=="]))
    assert "Could not be restored: " in hermesd.run("run", "--session", session["id"], "/undo").stdout
    assert (project / "inside").read_text() == "example"
    assert not (tmp_path / "outside").exists()


def test_delete_needs_every_id_to_name_one_session(hermesd, sample):
    load(hermesd, sample(id="twin-1"), sample(id="twin-2"), sample(id="zebra"))
    for ids in (["twin"], ["z"], ["twin-1", "missing"]):
        hermesd.run("sessions", "delete", *ids, code=1)
    hermesd.run("sessions", "delete", "twin-1", "zebr", "zebra")
    assert [row["id"] for row in hermesd.json("sessions", "list")] == ["twin-2"]
