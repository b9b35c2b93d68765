import os

import pytest

from tests.support.model import call
from tests.workspace.scenes import ROWS, notes, patch, replace, tree, turn, update, write


def overwrite(path, content):
    return call("write_file", path=str(path), content=content)


def test_write_file_creates_folders_and_keeps_an_old_files_habits(hermesd, model, project):
    write(project, old="\ufeffa\r\nb\nc\r\n".encode("utf-16-le"), bare="x")
    new = overwrite("x/y/new", "é\r\n")
    turn(
        hermesd.editor(),
        model,
        [new, overwrite("old", "A\nb\nc\nd\n"), overwrite("bare", "1\r\n"), overwrite("nil", "")],
    )
    assert tree(project) == {
        "x/y/new": "é\r\n".encode(),
        "old": "\ufeffA\r\nb\nc\r\nd\r\n".encode("utf-16-le"),
        "bare": b"1\r\n",
        "nil": b"",
    }


def test_a_patch_adds_changes_moves_and_deletes_as_one_proposal(hermesd, model, project):
    write(project, a="one\r\n", gone="x\n", run_sh="echo 1\n", image=b"\0\1")
    (project / "run.sh").chmod(0o750)
    moves = "*** Update File: run.sh", "*** Move to: bin/run", "-echo 1", "+echo 2", "*** Move File: image -> picture"
    editor = hermesd.editor()
    turn(editor, model, patch(update("a", "one", "1"), "*** Add File: new", "+n", "*** Delete File: gone", *moves))
    assert tree(project) == {"a": b"1\r\n", "new": b"n\n", "bin/run": b"echo 2\n", "picture": b"\0\1"}
    assert (project / "bin/run").stat().st_mode & 0o777 == 0o750
    (permission,) = editor.permissions
    assert "Renames run.sh to bin/run." in notes(permission)
    assert "Deletes gone." in notes(permission)


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (update("b", "absent", "x"), "b: Hunk 1"),
        (update("missing", "two", "x"), "does not exist"),
        ("*** Add File: b\n+x", "already exists"),
        ("*** Move File: b -> c", "which exists"),
        (update("link", "one", "x"), "same file"),
        ("*** Add File: d/e\n+x\n*** Add File: d\n+x", "Nothing changed"),
    ],
)
def test_a_patch_with_one_bad_part_changes_nothing(hermesd, model, project, second, reason):
    write(project, a="one\n", b="two\n", c="three\n")
    (project / "link").symlink_to("a")
    before = tree(project)
    assert reason in turn(hermesd.editor(), model, patch(update("a", "one", "1"), second, update("c", "three", "3")))
    assert tree(project) == before
    assert not (project / "d").exists()


def test_a_read_only_file_is_refused_before_anyone_is_asked(hermesd, model, project):
    write(project, a="one\n").chmod(0o444)
    editor = hermesd.editor()
    turn(editor, model, [replace("a", "one", "1"), overwrite("a", "1"), patch("*** Delete File: a")])
    assert ["is read-only" in result for result in model.requests[-1].results] == [True] * 3
    assert (tree(project), editor.permissions) == ({"a": b"one\n"}, [])


def test_modes_links_and_attributes_survive(hermesd, model, project):
    plain, linked = write(project, plain="one\n", linked="one\n")
    plain.chmod(0o751)
    (project / "soft").symlink_to("plain")
    os.link(linked, project / "hard")
    turn(hermesd.editor(), model, [replace("soft", "one", "1"), replace("hard", "one", "a longer one")])
    assert tree(project) == {"plain": b"1\n", "soft": b"1\n", "linked": b"a longer one\n", "hard": b"a longer one\n"}
    assert ((project / "soft").is_symlink(), plain.stat().st_mode & 0o777) == (True, 0o751)


def test_an_edit_works_on_the_whole_file_not_on_the_page_that_was_read(hermesd, model, project):
    path = write(project, a=(text := "".join(f"line {n}\n" for n in range(2500)) + "x" * 3000 + "\n"))
    turn(hermesd.editor(), model, call("read_file", path="a"), replace("a", "line 5\n", "five\n"))
    assert path.read_text() == text.replace("line 5\n", "five\n")


def test_a_repeated_edit_lands_once_and_the_repeats_stop_the_turn(hermesd, model, project):
    path = write(project, a="retries = 1\n")
    model.script(*(replace("a", "retries = 1", "retries = 10") for _ in range(6)), "Done")
    assert hermesd.editor().prompt() == "max_turn_requests"
    assert "already applied" in model.requests[2].results[-1]
    assert path.read_text() == "retries = 10\n"


def test_losing_its_last_accent_does_not_make_a_file_look_reformatted(hermesd, model, project):
    write(project, a=b"caf\xe9\n")
    assert turn(hermesd.editor(), model, replace("a", "é", "e")) == "Edited a."


def test_an_overwrite_from_memory_keeps_the_users_line_and_says_so(hermesd, model, project):
    path, editor = write(project, a=ROWS), hermesd.editor()
    turn(editor, model, call("read_file", path="a"))
    path.write_text(mine := ROWS.replace("row 20", "mine"))
    # Reading another part again does not show the model the user's line.
    result = turn(editor, model, call("read_file", path="a", limit=5), overwrite("a", ROWS.replace("row 03", "1st")))
    assert (path.read_text(), "+mine" in result) == (mine.replace("row 03", "1st"), True)
    turn(editor, model, overwrite("a", ROWS.replace("row 03", "2nd")))
    assert path.read_text() == mine.replace("row 03", "2nd")


@pytest.mark.parametrize("remembered", [ROWS, ROWS.replace("row 20", "theirs")], ids=["as read", "changed there too"])
def test_an_overwrite_of_the_users_line_is_refused_until_it_has_been_read(hermesd, model, project, remembered):
    path, editor = write(project, a=ROWS), hermesd.editor()
    turn(editor, model, call("read_file", path="a"))
    path.write_text(mine := ROWS.replace("row 20", "mine"))
    assert "+mine" in turn(editor, model, overwrite("a", remembered))
    assert path.read_text() == mine
    turn(editor, model, call("read_file", path="a", offset=21, limit=1), overwrite("a", remembered))
    assert path.read_text() == remembered


@pytest.mark.parametrize("mode", ["ask", "accept-edits", "auto"])
def test_placeholders_and_line_numbers_are_refused_in_every_mode(hermesd, model, project, mode):
    path, editor = write(project, a=ROWS), hermesd.editor().new(mode)
    shown = turn(editor, model, call("read_file", path="a"))
    assert "line numbers" in turn(editor, model, overwrite("a", shown))
    assert "placeholder" in turn(editor, model, overwrite("a", "row 00\nnew\n# ... rest unchanged ...\n"))
    assert (path.read_text(), editor.permissions) == (ROWS, [])


def test_a_failed_edit_does_not_quote_a_protected_file(hermesd, model, project):
    write(project, _env="PASSWORD=swordfish\n")
    turn(hermesd.editor(), model, replace(".env", "PASSWORD=sword_fish", "x"))
    assert "swordfish" not in model.requests[-1].text


def test_line_breaks_that_were_escaped_twice_are_refused_or_pointed_out(hermesd, model, project):
    path, editor = write(project, a=ROWS), hermesd.editor().new("auto")
    for slip in (
        replace("a", r"row 01\nrow 02", r"first\nrow 02"),
        replace("a", "row 01\nrow 02", r"first\nrow 02"),
        overwrite("a", ROWS.replace("\n", r"\n")),
        patch("*** Update File: a", "-row 01", "-row 02", r"+first\nrow 02"),
    ):
        assert "Send real line breaks" in turn(editor, model, slip)
        assert path.read_text() == ROWS
    assert "Check line 2" in turn(editor, model, replace("a", "row 01", r"one\ntwo"))
    assert "Check line 1" in turn(editor, model, overwrite("b", r"print(\"a\")\nprint(2)\n"))
    for meant in (r'print("a\n")', r"x = f'{a}\n'", r"C:\\new"):
        assert turn(editor, model, replace("a", "row 05\n", f"{meant}\n"), replace("a", meant, "row 05")) == "Edited a."
        assert model.requests[-1].results[-2] == "Edited a."
