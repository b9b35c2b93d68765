from tests.support.model import call


def test_an_approved_edit_lands(hermesd, model, project):
    (project / "a.txt").write_text("one\ntwo\n")
    model.script(call("patch", path="a.txt", old_string="two", new_string="2"), "Done")
    editor = hermesd.editor()
    assert editor.say("Edit it") == "Done"
    assert (project / "a.txt").read_text() == "one\n2\n"
    assert [c["status"] for c in editor.calls] == ["completed"]
