"""Makes a file's new text, checked by the guards. A notebook may be edited as cells, and stays a valid notebook."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from hermesd.core.errors import HermesError
from hermesd.workspace import guards, notebooks
from hermesd.workspace.matching import Mismatch
from hermesd.workspace.notebooks import Notebook


def edited(path: Path, old: str, edit: Callable[[str], str]) -> tuple[str, list[str]]:
    """Returns the text after an edit, and remarks for the model. The edit may quote a notebook's cells or its JSON."""
    if not (notebook := Notebook.of(path, old)):
        return _as_text(path, old, edit(old), whole=False)
    with contextlib.suppress(Mismatch):  # An output often repeats a line of its cell.
        return _as_cells(notebook, edit(notebook.as_text(outputs=False)), whole=False)
    try:
        return _as_cells(notebook, edit(notebook.as_text()), whole=False)
    except Mismatch:
        with contextlib.suppress(Mismatch):
            return _as_text(path, old, edit(old), whole=False)
        raise


def written(path: Path, old: str, new: str) -> tuple[str, list[str]]:
    """Does the same for a text that replaces all of a file."""
    if not (notebooks.is_notebook(path) and notebooks.is_cells(new)):
        return _as_text(path, old, new, whole=True)
    return _as_cells(Notebook.of(path, old) or Notebook.empty(), new.rstrip().removesuffix(notebooks.GUIDE), whole=True)


def _as_cells(notebook: Notebook, cells: str, *, whole: bool) -> tuple[str, list[str]]:
    new = notebook.with_cells(cells)
    return new, guards.check(notebook.as_text(outputs=False), Notebook(new).as_text(outputs=False), whole=whole)


def _as_text(path: Path, old: str, new: str, *, whole: bool) -> tuple[str, list[str]]:
    # A notebook that is broken already, as by a merge conflict, can be mended a step at a time.
    was_sound = notebooks.is_notebook(path) and not (old.strip() and notebooks.fault(old))
    if was_sound and (old or new) and (fault := notebooks.fault(new)):
        raise HermesError(f"That would not be a valid notebook ({fault}), so nothing was written. {notebooks.GUIDE}")
    return new, guards.check(old, new, whole=whole)
