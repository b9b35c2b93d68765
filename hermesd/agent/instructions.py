"""The files in which a project or its user instructs the agent. Blocking."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from msgspec import Struct

from hermesd.core.errors import HermesError
from hermesd.core.suspicion import suspicion, unhidden
from hermesd.core.text import clip
from hermesd.policy.paths import is_secret
from hermesd.workspace import disk, git
from hermesd.workspace.content import Content
from hermesd.workspace.lines import to_lf

NAMES = (".hermes.md", "AGENTS.md", "CLAUDE.md", ".cursorrules")
MAX_CHARS = 40_000


class Instructions(Struct, frozen=True):
    path: Path
    text: str
    warning: str | None = None  # for the user

    @property
    def block(self) -> str:
        return f'<instructions path="{self.path}">\n{self.text}\n</instructions>' if self.text else ""


def read(path: Path, within: Path | None = None) -> Instructions:
    real = Path(os.path.realpath(path))
    # A cloned repository could link its instructions to any file of the user's.
    if within and (not real.is_relative_to(within) or is_secret(real) or ".git" in real.parts):
        return Instructions(
            path, "", f"{path} was not used: it is a link to {real}. Copy the text if you want it used."
        )
    try:
        found = disk.read(path)
    except HermesError as error:
        return Instructions(path, "", f"Instructions were not used. {error}")
    text = Content.decode(found[0]).text if found else ""
    if text is None:
        return Instructions(path, "", f"{path} was not used: it is not text, or has hidden NUL characters.")
    whole = to_lf(text).rstrip()
    text = clip(whole, MAX_CHARS)
    warnings = (
        [f"{path} has {signs}. It is used all the same: check that you trust it."] if (signs := suspicion(text)) else []
    )
    if len(whole) > MAX_CHARS:
        warnings.append(f"{path} is over {MAX_CHARS:,} characters, so its middle was left out.")
    return Instructions(path, unhidden(text), " ".join(warnings) or None)


def in_folder(folder: Path, within: Path) -> Instructions | None:
    return next((read(folder / name, within) for name in NAMES if os.path.isfile(folder / name)), None)


def at_start(cwd: Path) -> list[Instructions]:
    """From the top of the repository down to the working directory."""
    top = git.work_tree(cwd)
    top = cwd if top is None or top == Path.home() else top
    folders = [folder for folder in (*reversed(cwd.parents), cwd) if folder.is_relative_to(top)]
    return [found for folder in folders if (found := in_folder(folder, top))]


def folders_towards(paths: Iterable[Path], roots: tuple[Path, ...], known: Collection[Path]) -> dict[Path, Path]:
    """The folders on the way to these paths that were not looked at before, outermost first, each with its root."""
    folders = {}
    for path in paths:
        if root := next((root for root in roots if path.is_relative_to(root)), None):
            for folder in (*reversed(path.parents), path):
                if folder not in known and folder != roots[0] and folder.is_relative_to(root) and os.path.isdir(folder):
                    folders[folder] = root
    return folders
