import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermesd.workspace.notebooks import GUIDE, Notebook
from tests.support.editor import choose
from tests.support.model import call
from tests.workspace.scenes import patch, replace, turn, update, write


def code(source, *outputs):
    return {"cell_type": "code", "execution_count": 1, "id": "c", "metadata": {}, "outputs": outputs, "source": source}


def notebook(*cells, **layout):
    whole = {"cells": cells, "metadata": {"kernelspec": {"name": "python3"}}, "nbformat": 4, "nbformat_minor": 5}
    return json.dumps(whole, **{"indent": 1} | layout)


PLOT = {
    "output_type": "display_data",
    "metadata": {},
    "data": {"image/png": "QUJD" * 50_000, "text/plain": ["<Figure>"]},
}
ERROR = {"output_type": "error", "ename": "Oops", "evalue": "", "traceback": ["\x1b[31m--> size = 1\x1b[0m"]}
BOOK = notebook(
    {"cell_type": "markdown", "id": "m", "metadata": {}, "source": "# Héron"},
    code(["name = 'é'\n", "size = 1"], PLOT, ERROR),
).replace("\n", "\r\n")
CELLS = """\
<<< cell 1: markdown >>>
# Héron
<<< cell 2: code >>>
name = 'é'
size = 1
<<< output of cell 2 >>>
| <Figure>
| [left out: image/png]
| --> size = 1
"""


@pytest.fixture
def run(hermesd, model, project):
    write(project, a_ipynb=BOOK)
    editor = hermesd.editor().new("accept-edits")
    return lambda *calls: turn(editor, model, *calls)


def cells_of(path):
    return [
        (cell["cell_type"], "".join(cell["source"]), len(cell.get("outputs", ())))
        for cell in json.loads(path.read_text())["cells"]
    ]


def test_a_notebook_is_read_and_searched_as_cells(run):
    rows = [f"{n}\t{line}" for n, line in enumerate(CELLS.splitlines(), 1)]
    assert run(call("read_file", path="a.ipynb")).split("\n") == [*rows, GUIDE]
    assert run(call("search_files", pattern="'é'|QUJD")) == "a.ipynb:4:name = 'é'"
    assert "without metadata" in run(call("search_files", pattern="kernelspec"))


def test_an_edit_changes_only_its_own_bytes_and_can_be_undone(hermesd, model, project):
    path, editor = write(project, a_ipynb=BOOK), hermesd.editor()
    turn(editor, model, replace(path, "size = 1", 'size = "big"\nprint(size)'), replace(path, "python3", "ir"))
    lines = '"size = \\"big\\"\\n",\r\n    "print(size)"'
    assert path.read_bytes().decode() == BOOK.replace('"size = 1"', lines).replace("python3", "ir")
    assert len(editor.permissions) == 2
    editor.say("/undo")
    assert path.read_bytes().decode() == BOOK


def test_cells_are_added_removed_and_retyped(run, project):
    run(replace("a.ipynb", "# Héron\n", "# Héron\n<<< new code cell >>>\nimport os\n"))
    run(patch(update("a.ipynb", "<<< cell 2: code >>>", "<<< cell 2: raw >>>")))
    run(replace("a.ipynb", "<<< cell 1: markdown >>>\n# Héron\n", ""))
    assert cells_of(project / "a.ipynb") == [("raw", "import os", 0), ("code", "name = 'é'\nsize = 1", 2)]
    assert json.loads((project / "a.ipynb").read_text())["cells"][0].keys() == {"cell_type", "id", "metadata", "source"}


def test_a_whole_notebook_can_be_written_as_cells(run, project):
    run(call("write_file", path="a.ipynb", content=CELLS.replace("# Héron", "# Egret")))
    assert (project / "a.ipynb").read_bytes().decode() == BOOK.replace("# H\\u00e9ron", "# Egret")
    run(call("write_file", path="b.ipynb", content="<<< new code cell >>>\nx = 1\n"))
    assert cells_of(project / "b.ipynb") == [("code", "x = 1", 0)]


def test_an_edit_that_would_damage_it_is_refused(run, project):
    for reason, step in {
        "valid notebook": replace("a.ipynb", '"nbformat": 4,', '"nbformat": 4'),
        "not be a valid": call("write_file", path="a.ipynb", content="size = 2\n"),
        "change the output": replace("a.ipynb", "<Figure>", "<Table>"),
        "belongs to no cell": replace("a.ipynb", "<<< cell 1: markdown >>>\n", ""),
        "is there twice": replace("a.ipynb", "# Héron", "<<< cell 2: code >>>"),
        "5\tsize = 1": replace("a.ipynb", "size = 11", "size = 2"),
    }.items():
        assert reason in run(step)
        assert (project / "a.ipynb").read_bytes().decode() == BOOK


def test_a_broken_notebook_is_plain_text_until_it_is_mended(run, project):
    write(project, a_ipynb=f"<<<<<<< ours\n{notebook(code('x'))}\n>>>>>>> theirs\n")
    assert run(call("read_file", path="a.ipynb")).startswith("1\t<<<<<<< ours\n2\t{")
    run(replace("a.ipynb", "<<<<<<< ours\n", ""), replace("a.ipynb", ">>>>>>> theirs\n", ""))
    assert cells_of(project / "a.ipynb") == [("code", "x", 0)]


SOURCES = st.lists(st.text('a"\\é\n,] ', max_size=6), min_size=1, max_size=4)


@given(SOURCES, SOURCES, st.sampled_from([None, 0, 1, "\t"]), st.booleans())
def test_any_edit_gives_the_json_that_the_same_writer_would(before, after, indent, as_lines):
    def written(sources):
        cells = (code(source.splitlines(keepends=True) if as_lines else source) for source in sources)
        return notebook(*cells, indent=indent, ensure_ascii=False, separators=(",", ": "))

    after = after[: len(before)]
    cells = "".join(f"<<< cell {n}: code >>>\n{source}\n" for n, source in enumerate(after, 1))
    assert Notebook(written(before)).with_cells(cells) == written(after)


def test_an_edit_is_one_hunk_since_a_part_of_it_may_not_be_json(hermesd, model, project):
    path = write(project, a_ipynb=notebook(code(["a = 1\n", "b = 2"]), code(["c = 3"], ERROR), code(["d = 4"])))
    editor = hermesd.editor(permit=lambda _: choose("allow", acceptedHunks=["h1"]))
    cells = "<<< cell 2: markdown >>>\nc\n<<< cell 1: code >>>\na = 1\n<<< new code cell >>>\ne = 5\n"
    turn(editor, model, call("write_file", path="a.ipynb", content=cells))
    assert cells_of(path) == [("markdown", "c", 0), ("code", "a = 1", 0), ("code", "e = 5", 0)]
    assert len(editor.permissions[0]["_meta"]["hermesd"]["hunks"]) == 1
