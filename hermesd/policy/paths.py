"""The paths that always ask, outside auto mode."""

import contextlib
import fnmatch
import os
import re
from pathlib import Path

from msgspec import Struct

from hermesd.core.suspicion import SECRET

SECRET_FILES = (
    ".env", ".env.*", "*.env", ".envrc", "*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "id_rsa",
    "id_dsa", "id_ecdsa", "id_ed25519", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials",
    "credentials", "credentials.json", "secrets.json", "secrets.y*ml", "secrets.toml", "*.tfstate",
)  # fmt: skip
SECRET_FOLDERS = (".ssh", ".aws", ".gnupg", ".kube")
_TEMPLATES = (".example", ".sample", ".template", ".dist")
_SECRET_NAME = re.compile("|".join(map(fnmatch.translate, SECRET_FILES)), re.IGNORECASE)
_IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")
_MAX_WALKED_FILES = 50_000


def is_secret(path: Path) -> bool:
    return _is_secret_name(path.name) or any(part.lower() in SECRET_FOLDERS for part in path.parts)


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.match(name)) and not name.endswith(_TEMPLATES)


class Territory(Struct, frozen=True):
    roots: tuple[Path, ...]  # real paths: the session's cwd, then its additional directories
    state: Path

    @property
    def all_state(self) -> Path:
        """The folder that holds the state of every profile."""
        return self.state.parent.parent if self.state.parent.name == "profiles" else self.state

    def root_of(self, path: Path) -> Path:
        real = Path(os.path.realpath(path))
        return next((root for root in self.roots if real.is_relative_to(root)), self.roots[0])

    def protection(self, path: Path) -> str | None:
        """Why this path needs the user's consent, if it does. Links count under both of their names."""
        real = Path(os.path.realpath(path))
        if self._is_state(real):
            return "it is part of hermesd's own settings and state"
        if not any(real.is_relative_to(root) for root in self.roots):
            return "it is outside the workspace" if real == path else f"it leads to {real}, outside the workspace"
        # Case is folded, as macOS folds it.
        if any(part.lower() == ".git" for part in (*real.parts, *path.parts)):
            return "it is inside .git"
        return "it may hold secrets" if is_secret(real) or is_secret(path) else None

    def _is_state(self, real: Path) -> bool:
        """A session's own worktree lies in the state directory, but is workspace."""
        own = [root for root in self.roots if root.is_relative_to(self.state / "worktrees")]
        return real.is_relative_to(self.all_state) and not any(real.is_relative_to(root) for root in own)

    def hides_protected(self, folder: Path, *, hidden: bool) -> bool:
        """Whether reading everything below a folder could show a secret. True where there is too much to tell."""
        if self.all_state.is_relative_to(os.path.realpath(folder)) or self.protection(folder):
            return True
        room, unhidden = _MAX_WALKED_FILES, [] if hidden else [p for up in folder.parents for p in _unignored(up)]

        def is_shown(name: str) -> bool:
            return hidden or not name.startswith(".") or any(fnmatch.fnmatch(name, pattern) for pattern in unhidden)

        for top, folders, names in os.walk(folder):
            if not hidden and not set(names).isdisjoint(_IGNORE_FILES):
                unhidden += _unignored(Path(top))
            if ".git" in folders and is_shown(".git") and SECRET.search(_start_of(Path(top, ".git", "config"))):
                return True
            folders[:] = [name for name in folders if name != ".git" and is_shown(name)]
            room -= len(names) + 1
            if room < 0 or any(_is_secret_name(name) and is_shown(name) for name in names):
                return True
            if not set(folders).isdisjoint(SECRET_FOLDERS):
                return True
        return False


def _unignored(folder: Path) -> list[str]:
    """Ripgrep searches a hidden file that an ignore file brings back with `!`."""
    lines = [line.strip() for name in _IGNORE_FILES for line in _start_of(folder / name).splitlines()]
    return [re.sub(r"\{.*\}|\\", "*", Path(line[1:]).name) for line in lines if line.startswith("!")]


def _start_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open(errors="replace") as file:
                return file.read(100_000)
    return ""
