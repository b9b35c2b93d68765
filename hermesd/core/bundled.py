"""Where the files that ship with hermesd are."""

from pathlib import Path
from typing import Literal


def bundled(name: Literal["skills", "neovim", "zed"]) -> Path:
    """Returns their folder, which is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    if (package / "bundled").is_dir():
        return package / "bundled" / name
    return package.parent / (name if name == "skills" else f"editors/{name}")
