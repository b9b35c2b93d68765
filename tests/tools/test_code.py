import pytest

from tests.languages.servers import configure, running
from tests.support.model import call
from tests.workspace.scenes import diffs, tree, turn, write

LIBRARY = 'def area(side: int) -> int:\n    """Of a square."""\n    return side * side\n'
USER = 'from lib import area\r\n\r\nprint("😀é\f", area(2), "area")\r\n'


@pytest.fixture
def ask(hermesd, model, project):
    configure(hermesd, "ruff", "ty")
    write(project, lib_py=LIBRARY, use_py=USER, other_py="# café\nimport lib\n\nlib.area(missing)\n")

    def run(action, path, **more):
        return turn(run.editor, model, call("language_server", action=action, path=path, **more))

    run.editor = hermesd.editor()
    yield run
    for process in running(project):
        process.kill()


def test_the_model_can_look_around(ask):
    assert ask("definition", "use.py", line=3, symbol="area") == "lib.py:1: def area(side: int) -> int:"
    references = ask("references", "other.py", symbol="lib.area").split("\n")
    assert sorted(row.rsplit(": ")[0] for row in references) == ["lib.py:1", "other.py:4", "use.py:1", "use.py:3"]
    assert "Of a square." in ask("hover", "use.py", line=3, symbol="area")
    assert ask("symbols", "lib.py") == "function area, line 1"
    assert "line 4: error: Undefined name `missing` (ruff F821)" in ask("diagnostics", "other.py")
    assert ask("diagnostics", "lib.py") == "No errors or warnings."
    assert not ask.editor.permissions


def test_a_rename_across_files_is_one_proposal_and_one_undo(ask, project):
    before = tree(project)
    assert "Edited use.py." in ask("rename", "lib.py", symbol="area", new_name="surface")
    (asked,) = ask.editor.permissions
    assert len(diffs(asked["toolCall"])) == 3
    renamed = {
        name: data.replace(b"area", b"surface").replace(b'"surface"', b'"area"') for name, data in before.items()
    }
    assert tree(project) == renamed
    assert ask("definition", "use.py", line=3, symbol="surface").startswith("lib.py:1: def surface")
    ask.editor.say("/undo")
    assert tree(project) == before


def test_a_rename_follows_unsaved_text(ask, hermesd, project):
    ask.editor = hermesd.editor(buffers={project / "use.py": f"# typed\r\n{USER}area(3)\r\n"})
    ask("rename", "lib.py", symbol="area", new_name="surface")
    assert (project / "use.py").read_text().count("surface") == 3
    assert (project / "use.py").read_text().startswith("# typed\nfrom lib import surface\n")


def test_bad_requests_say_what_is_wrong(ask, project):
    before = tree(project)
    assert "needs `symbol`" in ask("hover", "lib.py")
    assert "is not on line 3, which is:     return side * side" in ask("hover", "lib.py", line=3, symbol="area")
    assert "only 3 lines" in ask("hover", "lib.py", line=9, symbol="area")
    assert "does not exist" in ask("symbols", "absent.py")
    assert "No language server" in ask("symbols", "notes.txt")
    assert "cannot rename" in ask("rename", "lib.py", symbol="return", new_name="show")
    ask.editor.new("plan")
    assert "Plan mode" in ask("rename", "lib.py", symbol="area", new_name="surface")
    assert tree(project) == before
