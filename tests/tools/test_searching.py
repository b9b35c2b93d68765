import os

import pytest

from tests.support.model import call
from tests.workspace.scenes import turn, write


@pytest.fixture
def search(hermesd, model, project):
    for name in ("src/a.py", "src/deep/b.py", "src/c.txt", "build/d.py", ".hidden/e.py", ".git/f.py", "we ird:1.py"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("first\r\nneedle\r\n")
    (project / ".gitignore").write_text("build/\n")
    os.mkfifo(project / "src" / "pipe")
    editor = hermesd.editor()
    return lambda pattern, **more: turn(editor, model, call("search_files", pattern=pattern, **more)).split("\n")


def test_content_is_found_except_in_ignored_files(search, project):
    write(project, binary=b"\0needle")
    names = [".hidden/e.py", "src/a.py", "src/c.txt", "src/deep/b.py", "we ird:1.py"]
    assert search("ne+dle$") == [f"{name}:2:needle" for name in names]
    assert search("needle", path="src", file_glob="*.py") == ["src/a.py:2:needle", "src/deep/b.py:2:needle"]
    assert search("needle", path="build") == ["build/d.py:2:needle"]
    assert search(r"first\r?\nneedle", path="src/c.txt") == ["src/c.txt:1:first", "src/c.txt:2:needle"]
    assert search("--absent") == ["No matches."]


def test_files_are_found_by_glob(search, project):
    for glob, names in {
        "b.py": ["src/deep/b.py"],
        "ird": ["we ird:1.py"],
        "src/*.py": ["src/a.py"],
        "src/**/*.py": ["src/a.py", "src/deep/b.py"],
        "src/deep/": ["src/deep/b.py"],
        "[a-c].{txt,md}": ["src/c.txt"],
        "!*.py": [".gitignore", "src/c.txt"],
        f"{project}/src/*.txt": ["src/c.txt"],
        "d.py": ["No matches."],
    }.items():
        assert search(glob, target="files") == names, glob


def test_pages_follow_one_another_with_their_own_context(search, project):
    write(project, rows="".join(f"{'hit' if n % 5 == 0 else 'row'} {n}\n" for n in range(1, 17)))
    more = "[More follow: continue with offset=2.]"
    assert search("hit", offset=1, limit=1, context=1) == ["rows-9-row 9", "rows:10:hit 10", "rows-11-row 11", more]
    assert search("hit", offset=2) == ["rows:15:hit 15"]
    assert search("hit", offset=7) == ["There are only 3 results."]


def test_secrets_are_named_but_not_shown(search, project):
    write(project, _env="PASSWORD=swordfish\n")
    assert search("PASSWORD") == ["No matches.", "[Also in files that need read_file and consent: .env]"]


def test_bad_input_says_what_to_do(search):
    assert "Escape any of" in search("call(")[-1]
    assert "not a valid glob" in search("[z-a]", target="files")[0]
    assert "does not exist" in search("x", path="absent")[0]
    assert "cannot be searched" in search("x", path="src/pipe")[0]
    assert "no NUL" in search("a\0")[0]


def test_a_flood_of_long_lines_is_bounded(search, project):
    write(project, flood=("hit " + "x" * 5000 + "\n") * 2000)
    rows = search("hit", limit=10**6)
    assert rows[-1] == f"[More follow: continue with offset={len(rows) - 1}.]"
    assert max(map(len, rows)) < 400
