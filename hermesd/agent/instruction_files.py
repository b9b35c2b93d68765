"""Finds a folder's instruction files, under the names that coding agents have given them. Blocking."""

import contextlib
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from hermesd.core.errors import HermesError
from hermesd.core.text import parse_json
from hermesd.knowledge import front_matter, skills

# The shared ones come first and the personal one last, since later words weigh more.
NAMES = (
    "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md", ".cursorrules", ".github/copilot-instructions.md",
    "HERMES.md", ".hermes.md", "AGENTS.override.md", "CLAUDE.local.md",
)  # fmt: skip
_RULE_FOLDERS = {".claude/rules": (".md",), ".cursor/rules": (".mdc", ".md"), ".github/instructions": (".md",)}
_EVERY_FILE = ("**", "**/*")
_MAX_RULE_FOLDERS = 200


def in_folder(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file, and for a rule the folder of rules that it is in, such as `.cursor/rules`."""
    for kind, endings in _RULE_FOLDERS.items():
        for place, folders, names in islice(os.walk(folder / kind, followlinks=True), _MAX_RULE_FOLDERS):
            folders.sort()
            yield from ((Path(place, name), kind) for name in sorted(names) if name.endswith(endings))
    for name in dict.fromkeys((*_gemini_names(folder), *NAMES)):
        if os.path.lexists(folder / name) and not os.path.isdir(folder / name):
            yield folder / name, None


def rule(kind: str, text: str) -> tuple[str, bool]:
    """A rule's text without its front matter, and whether it always applies."""
    try:
        fields, body = front_matter.parse(text)
    except HermesError:
        fields, body = {}, text
    if kind == ".cursor/rules":
        return body, str(fields.get("alwaysapply")).lower() == "true"
    globs = _listed(fields.get("paths" if kind == ".claude/rules" else "applyto"))
    return body, any(glob.strip() in _EVERY_FILE for glob in globs) or (kind == ".claude/rules" and not globs)


def _gemini_names(folder: Path) -> list[str]:
    with contextlib.suppress(HermesError, ValueError, LookupError, TypeError):
        names = _listed(parse_json(skills.read_text(folder / ".gemini/settings.json"))["context"]["fileName"])
        return [name for name in names[:10] if "\0" not in name]
    return []


def _listed(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else [str(value)] if value else []
