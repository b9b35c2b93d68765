import os
import unicodedata

import pytest

from tests.support.installation import commit_all, git
from tests.support.model import call
from tests.workspace.scenes import put, shell, turn, write

IGNORED = "[Ignored, so not searched without include_ignored: "
WITHHELD = "[May hold secrets, so use read_file, which asks the user except in auto mode: "


@pytest.fixture
def search(hermesd, model, project):
    for name in ("src/a.py", "src/deep/b.py", "src/c.txt", "build/d.py", ".hidden/e.py", ".git/f.py", "we ird:1.py"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("first\r\nneedle\r\n")
    (project / ".gitignore").write_text("build/\n")
    os.mkfifo(project / "src" / "pipe")

    def once(pattern, **more):
        """The rows, but for the note on `build`."""
        rows = turn(once.editor, model, call("search_files", pattern=pattern, **more)).split("\n")
        return [row for row in rows if row != f"{IGNORED}build/]"]

    once.editor = hermesd.editor()
    return once


def test_content_is_found_except_in_ignored_files(search, model):
    names = [".hidden/e.py", "src/a.py", "src/c.txt", "src/deep/b.py", "we ird:1.py"]
    assert search("ne+dle$") == [f"{name}:2:needle" for name in names]
    assert model.result.endswith(f"{IGNORED}build/]")
    assert "build/d.py:2:needle" in search("needle", include_ignored=True)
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
    assert search("PASSWORD") == search("no oracle") == ["No matches.", f"{WITHHELD}.env]"]


@pytest.mark.parametrize("mode", ["plan", "ask", "accept-edits", "auto"])
@pytest.mark.parametrize(
    ("wide", "named"),
    [
        (call("search_files", pattern="PASSWORD"), call("read_file", path=".env")),
        (shell("grep -r PASSWORD ."), shell("grep PASSWORD .env")),
    ],
)
def test_the_note_on_skipped_secrets_is_true_in_every_mode(hermesd, model, project, mode, wide, named):
    write(project, _env="PASSWORD=swordfish\n")
    editor = hermesd.editor().new(mode)
    assert "which asks the user except in auto mode" in turn(editor, model, wide)
    assert "swordfish" in turn(editor, model, named)
    assert len(editor.permissions) == (mode != "auto")


def test_no_route_leads_a_search_to_a_secret(search, model, project, tmp_path):
    secret = "clé swordfish\n"
    put(project, {"old.env": secret.encode("cp1252"), "build/wide.key": secret.encode("utf-16"), "build/in/a": "x"})
    put(project, {".ssh/known": secret})
    put(tmp_path, {"outside/a": secret})
    (project / "link").symlink_to("old.env")
    (project / "keys").symlink_to(".ssh")
    commit_all(project)
    git(project, "add", "--force", "build")
    (project / "build/in/a").unlink()
    (project / "build/in").rmdir()
    (project / "build/in").symlink_to(tmp_path / "outside")
    for more in ({}, {"include_ignored": True}, {"path": "build"}):
        assert search("sword", **more)[0] == "No matches."
    assert not search.editor.permissions
    for more in ({"path": ".ssh"}, {"path": "keys"}, {"file_glob": "keys/*"}):
        assert search("sword", **more)[1].startswith(WITHHELD)
    search.editor.permit = "reject"
    assert all("rejected" in search("sword", **more)[0] for more in ({"path": "link"}, {"file_glob": "build/in/*"}))
    assert "swordfish" not in model.requests[-1].text


@pytest.mark.parametrize("in_git", [True, False])
def test_an_ignored_folder_that_is_asked_for_is_searched(search, project, in_git):
    rules = {".gitignore": "runs/*\n!runs/kept\nvendor/\ndist/\n*.log\n", "env/.gitignore": "*\n"}
    put(project, rules | dict.fromkeys(["runs/kept", "runs/a", "env/lib/b", "vendor/x/dist/c", "src/d.log"], "tern"))
    if in_git:
        git(project, "init", "-q")
    assert search("tern", path="runs") == ["runs/a:1:tern", "runs/kept:1:tern"]
    assert search("tern", path="env") == search("tern", path="env/lib") == ["env/lib/b:1:tern"]
    assert search("tern", path="vendor/x") == search("tern", file_glob="vendor/**") == ["vendor/x/dist/c:1:tern"]
    assert search("tern", path="src") == ["No matches.", f"{IGNORED}src/d.log]"]


def test_what_git_tracks_is_searched_whatever_ignores_it(search, project):
    put(project, {"build/other.py": "needle"})
    commit_all(project)
    git(project, "add", "--force", "build/d.py")
    assert search("needle")[-2:] == ["build/d.py:2:needle", f"{IGNORED}build/other.py]"]


@pytest.mark.parametrize("in_git", [True, False])
def test_a_rule_above_the_project_does_not_hide_it(search, project, in_git):
    put(project.parent, {".gitignore": "*\n"})
    git(project.parent, "init", "-q")
    (project / ".git/f.py").unlink()
    git(project, "init", "-q") if in_git else (project / ".git").rmdir()
    rows = search("needle")
    assert "src/a.py:2:needle" in rows and "build/d.py:2:needle" not in rows


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("gbk", "我们在河边看到了三只苍鹭，它们正在安静地寻找食物。"),
        ("cp1251", "Мы видели на берегу реки трёх серых цапель и одну утку."),
        ("latin-1", "Le héron est là"),
        ("utf-16", "Le héron est là"),
        ("utf-16-be", "Le héron est là"),
        ("utf-32", "Le héron est là"),
    ],
)
def test_other_encodings_are_searched_as_text(search, project, encoding, line):
    put(project, {"a": f"tern {line}\n", "b": f"first\ntern {line}\n".encode(encoding), "c": "tern"})
    rows = [f"a:1:tern {line}", f"b:2:tern {line}"]
    assert (search(line[3:8]), search("tern")) == (rows, [*rows, "c:1:tern"])


def test_odd_names_are_found_as_they_are_typed(search, project):
    decomposed = unicodedata.normalize("NFD", "été/l’île\u202f1.txt")
    route, optional, template = "app/[id]/(a)/p.ts", "app/[[...z-a]]/p.ts", "{{name}}/{x}.py"
    put(project, dict.fromkeys([decomposed, route, optional, template, "two\nlines"], "tern"))
    for glob, name in {
        "été/l'île 1.txt": decomposed,
        "île 1": decomposed,
        "**/[id]/**/[o-q].ts": route,
        r"**/\[id\]/**": route,
        "**/[[]id[]]/**": route,
        "**/[[...z-a]]/*": optional,
        template: template,
    }.items():
        assert search(glob, target="files") == [name], glob
    assert search("tern", path="été") == [f"{decomposed}:1:tern"]
    assert search("tern", file_glob="two*") == ["two", "lines:1:tern"]


def test_links_binary_files_and_a_glob_that_fits_nothing_are_named(search, project):
    put(project, {"src/data": b"\0\1tern", "src/other": b"\0\1"})
    (project / "src/far").symlink_to("../.hidden")
    assert search("tern", path="src")[1:] == [
        "[Links, searched only when given as path: src/far/]",
        "[Binary files that match; look into them with a command: src/data]",
    ]
    assert search("needle", path="src/far") == ["src/far/e.py:2:needle"]
    assert "[No file fits the glob *.py,*.js.]" in search("needle", file_glob="*.py,*.js")


def test_pages_hold_their_order_over_many_runs_of_ripgrep(search, project):
    names = [f"many/{n:04}-{'x' * 100}" for n in range(1500)]
    put(project, dict.fromkeys(names, "tern"))
    assert search("tern", offset=1400, limit=100) == [f"{name}:1:tern" for name in names[1400:]]


def test_bad_input_says_what_to_do(search):
    assert "Escape any of" in search("call(")[-1]
    assert "does not exist" in search("x", path="absent")[0]
    assert "cannot be searched" in search("x", path="src/pipe")[0]
    assert "no NUL" in search("a\0")[0]


def test_a_flood_of_long_lines_is_bounded(search, project):
    write(project, flood=("hit " + "x" * 5000 + "\n") * 2000)
    rows = search("hit", limit=10**6)
    assert rows[-1] == f"[More follow: continue with offset={len(rows) - 1}.]"
    assert max(map(len, rows)) < 400
