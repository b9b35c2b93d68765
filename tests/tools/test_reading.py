import base64
import os
import unicodedata

from tests.support.model import call
from tests.workspace.scenes import patch, put, replace, tree, turn, write


def read(path, **more):
    return call("read_file", path=str(path), **more)


def test_lines_are_numbered_and_paged(hermesd, model, project):
    write(project, a="\ufeffone\r\ntwo\fstill two\r\nthree".encode("utf-16-le"), empty="")
    turn(hermesd.editor(), model, [read("a"), read("a", offset=2, limit=1), read("a", offset=9), read("empty")])
    assert model.requests[-1].results == [
        "1\tone\n2\ttwo\fstill two\n3\tthree",
        "2\ttwo\fstill two\n[Lines 2-2 of 3. Continue with offset=3.]",
        model.requests[-1].results[2],
        "[The file is empty.]",
    ]
    assert "only 3 lines" in model.requests[-1].results[2]


def test_following_the_offsets_gives_every_line_once(hermesd, model, project):
    lines = [f"line {n} " + "x" * 150 for n in range(1500)]
    write(project, a="\n".join(lines))
    editor, offset, seen = hermesd.editor(), 1, []
    while offset:
        rows = turn(editor, model, read("a", offset=offset)).split("\n")
        offset = int(rows.pop().rpartition("=")[2][:-2]) if rows[-1].startswith("[") else None
        seen += [row.partition("\t")[2] for row in rows]
    assert seen == lines
    assert len(editor.calls) > 1


def test_a_long_line_is_cut_unless_it_is_asked_for_alone(hermesd, model, project):
    write(project, a="x" * 3000 + "\nshort\n")
    turn(hermesd.editor(), model, [read("a"), read("a", limit=1)])
    cut, whole = model.requests[-1].results
    assert "1,000 more characters" in cut
    assert "x" * 3000 in whole


def test_an_image_reaches_the_model(hermesd, model, project):
    hermesd.configure(providers={"test": {"vision": True}})
    write(project, a_png=(data := b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"))
    turn(hermesd.editor(), model, read("a.png"))
    assert f"data:image/png;base64,{base64.b64encode(data).decode()}" in model.requests[-1].text


def test_what_cannot_be_read_or_edited_says_why_and_is_left_alone(hermesd, model, project):
    write(project, binary=b"\0\1\2", readme_md="x", huge="", big_png=b"\x89PNG\r\n\x1a\n" + bytes(6_000_000))
    os.truncate(project / "huge", 2**30)
    os.mkfifo(project / "pipe")
    (project / "folder").mkdir()
    (project / "loop").symlink_to("loop")
    reasons = {
        "binary": "binary file",
        "huge": "too large: 1,073,741,824 bytes",
        "pipe": "not a regular file",
        "folder": "is a directory",
        "loop": "Too many levels",
        "readme.md/x": "Not a directory",
        "n" * 300: "too long",
        "a\0b": "not a usable path",
    }
    editor = hermesd.editor()
    for make in (read, lambda x: replace(x, "a", "b"), lambda x: call("write_file", path=x, content="x")):
        turn(editor, model, [make(name) for name in reasons])
        for result, reason in zip(model.requests[-1].results[-len(reasons) :], reasons.values(), strict=True):
            assert reason in result
    assert "Beside it are: readme.md" in turn(editor, model, read("README.md".lower() + "x"))
    assert "Shrink a copy" in turn(editor, model, read("big.png"))
    assert not editor.permissions
    assert (project / "huge").stat().st_size == 2**30
    (project / "huge").unlink()
    assert tree(project)["binary"] == b"\0\1\2"


def test_a_name_that_looks_like_a_secret_is_read_as_it_is(hermesd, model, project):
    text = "client = Client(api_key=api_key, token=TOKEN_FROM_SETTINGS)\n"
    path, editor = write(project, a_txt=text), hermesd.editor()
    shown = turn(editor, model, read(path)).partition("\t")[2]
    turn(editor, model, call("write_file", path="a.txt", content=f"{shown}\nmore\n"))
    assert path.read_text() == text + "more\n"


def test_a_name_that_looks_the_same_leads_to_the_file_and_through_the_gate(hermesd, model, project):
    folder = unicodedata.normalize("NFD", "été")
    put(project, {f"{folder}/at\u202f9": "one\n", ".env": "swordfish", "a\xa0b": "", "a\u2009b": ""})
    (project / "my\xa0notes").symlink_to(".env")
    editor = hermesd.editor(permit="reject").new("accept-edits")
    assert (
        turn(editor, model, read("été/at 9")) == "1\tone\n[Its path on disk is spelled 'e\\u0301te\\u0301/at\\u202f9'.]"
    )
    turn(editor, model, replace("été/at 9", "one", "1"), call("write_file", path="été/new", content="2"))
    assert tree(project / folder) == {"at\u202f9": b"1\n", "new": b"2"}
    turn(editor, model, patch("*** Move File: été/at 9 -> été/at 9"))
    assert tree(project / folder) == {"at 9": b"1\n", "new": b"2"}
    assert "Several names" in turn(editor, model, call("write_file", path="a b", content="x"))
    assert not editor.permissions
    assert "rejected" in turn(editor, model, read("my notes"))
