"""Finds and reads the files in which a project or its user instructs the agent, with their imports. Blocking."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from hermesd.core.errors import HermesError
from hermesd.core.suspicion import suspicion, unhidden
from hermesd.core.text import clip, listed, parse_json, scrub
from hermesd.knowledge import front_matter, places, skills
from hermesd.policy.paths import Territory
from hermesd.store.edits import digest
from hermesd.workspace import disk
from hermesd.workspace.content import Content
from hermesd.workspace.lines import to_lf

MAX_CHARS = 40_000
MAX_TOTAL_CHARS = 120_000
MAX_HOPS = 4
_MAX_NAMED = 10
_CODE = re.compile(r"^[ \t]*(`{3,}|~{3,})[^\n`]*$.*?(?:^[ \t]*\1|\Z)|(`{1,2})[^`\n]+\2", re.MULTILINE | re.DOTALL)
_IMPORT = re.compile(r"""(?<![^\s(\[*"'])@((?:\\ |[^\s\0,;#*"'()\[\]<>，。、]){1,1000})""")
_SURELY_A_PATH = re.compile(r"[./~]|.*\.(?:md|mdc|txt)$")  # unlike @types/node, or a person's handle
# The shared ones come first and the personal one last, since later words weigh more.
NAMES = (
    "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "GEMINI.md", ".cursorrules", ".github/copilot-instructions.md",
    "HERMES.md", ".hermes.md", "AGENTS.override.md", "CLAUDE.local.md",
)  # fmt: skip
_RULE_FOLDERS = {".claude/rules": (".md",), ".cursor/rules": (".mdc", ".md"), ".github/instructions": (".md",)}
_EVERY_FILE = ("**", "**/*")
_MAX_RULE_FOLDERS = 200


class Instructions:
    """Gathers instructions for the model, each text once, and what the user must be told of them."""

    def __init__(self, state: Path, known: Mapping[str, str]) -> None:
        """Starts with none. `known` has the digest and the path of each text that the model already has."""
        self.blocks: list[str] = []
        self.digests: dict[str, str] = {}  # the same, for the blocks
        self._state, self._known = state, known
        self._visited: dict[str, int] = {}  # real paths, with the fewest imports by which each was reached
        self._room_chars = MAX_TOTAL_CHARS
        self._warnings: list[str] = []
        self._unused: dict[str, dict[Path, None]] = {}  # by the reason

    @property
    def warnings(self) -> list[str]:
        named = {reason: listed(map(str, paths), _MAX_NAMED) for reason, paths in self._unused.items() if paths}
        unused = [f"Instructions not used, since {reason}: {paths}" for reason, paths in named.items()]
        return [scrub(text) for text in (*self._warnings, *unused)]

    def add_at_start(self, cwd: Path) -> None:
        """Adds the user's own, and then the project's, from its top down to the working directory."""
        if os.path.lexists(own := Path.home() / ".claude" / "CLAUDE.md"):
            self._add(own, Path("/"))
        tops = places.repository_tops(cwd) or [cwd]
        for folder in (*reversed(cwd.parents), cwd):
            if within := next((top for top in tops if folder.is_relative_to(top)), None):
                self.add_folder(folder, within)
                continue
            for path in (folder / name for name in NAMES):
                if os.path.isfile(path) and os.path.realpath(path) not in self._visited:
                    self._leave(path, "they are above the project's top folder")

    def add_folder(self, folder: Path, within: Path) -> None:
        """Adds a folder's files. No link or import may lead out of `within`."""
        for path, kind in files_in(folder):
            if path.name == "AGENTS.md" and _has_text(path.with_name("AGENTS.override.md")):
                self._leave(path, "AGENTS.override.md takes their place")
            else:
                self._add(path, within, kind)

    def text_of(self, path: Path) -> str:
        """One file's text, fit for a prompt."""
        return self._fitted(path, self._read(path))

    def _add(self, path: Path, within: Path, kind: str | None = None, hops: int = 0) -> None:
        real = os.path.realpath(path)
        # A cloned repository could link to any file of the user's, or import it.
        if reason := Territory((within,), self._state).protection(path):
            return self._leave(path, reason, tell_model=hops > 0)
        if (earlier := self._visited.get(real, MAX_HOPS + 2)) <= hops:
            return None
        if hops > MAX_HOPS:
            return self._leave(path, f"they are more than {MAX_HOPS} imports deep", tell_model=True)
        text, always = self._read(path), True
        if kind:
            text, always = _rule(kind, text)
        if not always:
            return self._leave(path, "they are only for certain files or requests, which hermesd does not match")
        self._visited[real] = hops
        if earlier > MAX_HOPS and text.strip() and not self._add_text(path, text):
            return None
        for imported in self._imports(path, text):
            self._add(imported, within, hops=hops + 1)
        return None

    def _add_text(self, path: Path, text: str) -> bool:
        """Adds a text that the model does not have yet. Returns False if there is no room."""
        name = digest(text.strip().encode())
        if name in self._known:
            if self._known[name] != str(path):
                self.blocks.append(f'<instructions path="{path}" same_as="{self._known[name]}"/>')
        elif name not in self.digests:
            if min(len(text), MAX_CHARS) > self._room_chars:
                self._leave(path, f"there are over {MAX_TOTAL_CHARS:,} characters in all", tell_model=True)
                return False
            self.blocks.append(f'<instructions path="{path}">\n{self._fitted(path, text)}\n</instructions>')
            self.digests[name] = scrub(str(path))
            self._room_chars -= min(len(text), MAX_CHARS)
        for paths in self._unused.values():  # A rule that is not used by itself may be imported.
            paths.pop(path, None)
        return True

    def _imports(self, importer: Path, text: str) -> Iterator[Path]:
        folder = Path(os.path.realpath(importer)).parent
        for typed in dict.fromkeys(_IMPORT.findall(_CODE.sub(" ", text))):
            name = typed.replace("\\ ", " ").rstrip(".:!?")
            path = Path(os.path.normpath(folder / os.path.expanduser(name)))
            if os.path.isfile(path):
                yield path
            elif _SURELY_A_PATH.match(name) and (path.suffix or not name.startswith("/")):
                self._leave(path, "they are imported, but are no file")

    def _read(self, path: Path) -> str:
        try:
            found = disk.read(path)
        except HermesError as error:
            self._warnings.append(f"Instructions were not used. {error}")
            return ""
        if found is None and path.is_symlink():
            self._leave(path, "the link leads nowhere")
        if (text := Content.decode(found[0]).text if found else "") is None:
            self._leave(path, "they are not text, or have hidden NUL characters")
        return to_lf(text or "").rstrip()

    def _fitted(self, path: Path, whole: str) -> str:
        text = clip(whole, MAX_CHARS)
        if signs := suspicion(text):
            self._warnings.append(f"{path} has {signs}. It is used all the same: check that you trust it.")
        if len(whole) > MAX_CHARS:
            self._warnings.append(f"{path} is over {MAX_CHARS:,} characters, so its middle was left out.")
        return unhidden(text)

    def _leave(self, path: Path, reason: str, *, tell_model: bool = False) -> None:
        paths = self._unused.setdefault(reason, {})
        if tell_model and path not in paths and len(paths) < _MAX_NAMED:
            self.blocks.append(f"[Not included, since {reason}: {path}. Use read_file if you need it.]")
        paths[path] = None


def _has_text(path: Path) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def folders_towards(paths: Iterable[Path], roots: tuple[Path, ...], known: Collection[Path]) -> dict[Path, Path]:
    """The folders on the way to these paths that were not looked at before, outermost first, each with its root."""
    folders = {}
    for path in paths:
        if root := next((root for root in roots if path.is_relative_to(root)), None):
            for folder in (*reversed(path.parents), path):
                if folder not in known and folder != roots[0] and folder.is_relative_to(root) and os.path.isdir(folder):
                    folders[folder] = root
    return folders


def of_folder(folder: Path, root: Path, state: Path, known: Mapping[str, str]) -> Instructions:
    """The instructions of a folder below one of the workspace's roots."""
    found = Instructions(state, known)
    found.add_folder(folder, next(iter(places.repository_tops(root)), root))
    return found


def files_in(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file, and for a rule the folder of rules that it is in, such as `.cursor/rules`."""
    for kind, endings in _RULE_FOLDERS.items():
        for place, folders, names in islice(os.walk(folder / kind, followlinks=True), _MAX_RULE_FOLDERS):
            folders.sort()
            yield from ((Path(place, name), kind) for name in sorted(names) if name.endswith(endings))
    for name in dict.fromkeys((*_gemini_names(folder), *NAMES)):
        if os.path.lexists(folder / name) and not os.path.isdir(folder / name):
            yield folder / name, None


def _rule(kind: str, text: str) -> tuple[str, bool]:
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
