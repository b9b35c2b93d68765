"""The user changes a proposal before accepting it."""

import pytest

from tests.support.editor import choose
from tests.support.model import call
from tests.workspace.scenes import ROWS, diffs, turn, write

TWO = ROWS.replace("row 02", "first").replace("row 20", "second")
MINE = TWO.replace("first", "my own")


def editing(hermesd, path, text, **meta):
    return hermesd.editor(permit=lambda _: choose("allow", editedFiles={str(path): text}, **meta))


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_the_users_text_lands_in_the_files_own_form_and_the_model_is_told(hermesd, model, project, encoding, ending):
    (path := project / "a").write_bytes(before := ROWS.replace("\n", ending).encode(encoding))
    editor = editing(hermesd, path, MINE)
    result = turn(editor, model, call("write_file", path="a", content=TWO))
    assert editor.permissions[0]["_meta"]["hermesd"]["editable"] == [str(path)]
    assert path.read_bytes() == MINE.replace("\n", ending).encode(encoding)
    assert "The user changed your version of a" in result
    assert "-first\n+my own\n" in result
    assert diffs(editor.calls[0]) == [(str(path), ROWS, MINE)]
    editor.say("/undo")
    assert path.read_bytes() == before


def test_a_rejected_hunk_is_not_told_as_the_users_own_change(hermesd, model, project):
    path, text = write(project, a=ROWS), ROWS.replace("row 02", "my own")
    editor = editing(hermesd, path, text, acceptedHunks=["h1"], reasons={"h2": "Not needed."})
    result = turn(editor, model, call("write_file", path="a", content=TWO))
    assert path.read_text() == text
    assert "`second`. The user says: Not needed." in result
    assert "-second" not in result


def test_a_new_file_can_be_edited(hermesd, model, project):
    turn(editing(hermesd, project / "new", "mine\r\n"), model, call("write_file", path="new", content="theirs\n"))
    assert (project / "new").read_bytes() == b"mine\n"


def test_editing_it_back_to_the_original_is_a_rejection(hermesd, model, project):
    path = write(project, a=ROWS)
    assert "Nothing was written" in turn(editing(hermesd, path, ROWS), model, call("write_file", path="a", content=TWO))


def test_a_text_for_another_file_writes_nothing(hermesd, model, project):
    path = write(project, a=ROWS)
    result = turn(editing(hermesd, project / "b", "planted"), model, call("write_file", path="a", content=TWO))
    assert "not editable" in result
    assert (list(project.iterdir()), path.read_text()) == ([path], ROWS)


def test_a_text_that_cannot_land_is_shown_and_not_lost(hermesd, model, project):
    path = write(project, a=ROWS)

    def permit(_):
        path.write_text(ROWS.replace("row 02", "saved meanwhile"))
        return choose("allow", editedFiles={str(path): MINE})

    result = turn(hermesd.editor(permit=permit), model, call("write_file", path="a", content=TWO))
    assert "Nothing was written" in result
    assert "+my own" in result
    assert "saved meanwhile" in path.read_text()


def test_learning_sees_the_difference(hermesd, model, project):
    hermesd.configure(learning={"reflect": True})
    model.script("Nothing.", name="small")
    turn(editing(hermesd, write(project, a=ROWS), MINE), model, call("write_file", path="a", content=TWO))
    record = model.asked("small", 1)[0]["messages"][-1]["content"]
    assert "before accepting it" in record
    assert "-first +my own" in " ".join(record.split())


def test_a_secret_that_the_user_fills_in_reaches_no_model_and_is_not_overwritten(hermesd, model, project):
    hermesd.configure(learning={"reflect": True})
    model.otherwise["small"] = "Nothing."
    editor = editing(hermesd, path := project / ".env", "KEY=real-secret\n\n\nMODE=a\n")
    turn(editor, model, call("write_file", path=".env", content="KEY=fill-me\n\n\nMODE=a\n"))
    editor.permit = "allow"
    turn(editor, model, call("write_file", path=".env", content="KEY=fill-me\n\n\nMODE=b\n"))
    editor.say("/reflect")
    assert path.read_text() == "KEY=real-secret\n\n\nMODE=b\n"
    assert not [request for request in (*model.requests, *model.asked("small")) if "real-secret" in request.text]
