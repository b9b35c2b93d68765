"""Finds ripgrep."""

import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from hermesd.core.errors import HermesError


def find_ripgrep(env: Mapping[str, str]) -> str:
    """The one installed with hermesd, which an editor's PATH seldom leads to; else the user's own."""
    for scheme in (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")):
        if (bundled := Path(sysconfig.get_path("scripts", scheme), "rg")).is_file():
            return str(bundled)
    if found := shutil.which("rg", path=env.get("PATH")):
        return found
    raise HermesError("ripgrep was not found. Install it, or reinstall hermesd.")
