"""Which project a folder belongs to, and which files a command changed. Only reads: no index, stash or ref moves."""

import logging
import os
import stat
import subprocess
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from hermesd.core.errors import HermesError
from hermesd.core.text import scrub
from hermesd.workspace import disk
from hermesd.workspace.content import Content
from hermesd.workspace.proposal import Change

logger = logging.getLogger(__name__)

MAX_CHANGED_FILES = 200
MAX_TRACKED_BYTES = 4 * 1024 * 1024
_MAX_SNAPSHOT_BYTES = 64 * 1024 * 1024
_TIMEOUT_S = 20


def work_tree(folder: Path) -> Path | None:
    return next((p for p in (folder, *folder.parents) if os.path.exists(p / ".git")), None)


def project_of(folder: Path) -> Path:
    """The repository's main work tree, so that its other worktrees share one project; else the folder itself."""
    top = work_tree(folder)
    # A home directory under version control does not make one project of everything in it.
    if top is None or top == Path.home():
        return folder
    try:
        private = (top / (top / ".git").read_text().removeprefix("gitdir:").strip()).resolve()
        # Git's own link back, since a downloaded folder could claim to belong to any repository.
        if Path(private, (private / "gitdir").read_text().strip()).resolve() != top / ".git":
            return top
        common = (private / (private / "commondir").read_text().strip()).resolve()
    except (OSError, ValueError):
        return top
    if common != private.parent.parent:
        return top
    return common.parent if common.name == ".git" else common


class Snapshot(Struct, frozen=True):
    """A work tree, as its commit and the files that differ from it."""

    top: Path
    env: Mapping[str, str]
    commit: str | None
    dirty: dict[str, tuple[bytes | None, int | None]]
    unkept: dict[str, tuple[int, int] | None]  # files too large or too many to keep

    def changes(self) -> tuple[list[Change], list[str]]:
        """What has changed since, and the names of changed files that cannot be undone."""
        commit, names = _status(self.top, self.env)
        if commit and self.commit and commit != self.commit:
            moved = _git(self.top, self.env, "diff-tree", "-r", "-z", "--name-only", self.commit, commit)
            names |= set(os.fsdecode(moved).split("\0")[:-1])
        elif commit and not self.commit:
            names = set()  # The first commit holds what was already untracked.
        missed = [name for name, stamp in self.unkept.items() if _stamp(self.top / name) != stamp]
        fresh = sorted(names - self.dirty.keys() - self.unkept.keys())
        missed += fresh[MAX_CHANGED_FILES:]
        earlier = self.dirty | self._committed(fresh[:MAX_CHANGED_FILES], missed)
        changes = []
        for name, (before, mode) in sorted(earlier.items()):
            path = self.top / name
            try:
                after, _ = _read(path)
            except HermesError:
                missed.append(name)
                continue
            if before != after:
                sides = [None if data is None else Content.decode(data) for data in (before, after)]
                changes.append(Change(path, path, sides[0], sides[1], mode))
        return changes, [scrub(name) for name in missed]

    def _committed(self, names: list[str], missed: list[str]) -> dict[str, tuple[bytes | None, int | None]]:
        found: dict[str, tuple[bytes | None, int | None]] = dict.fromkeys(names, (None, None))
        if not (self.commit and names):
            return found
        for row in _git(self.top, self.env, "ls-tree", "-l", "-z", self.commit, "--", *names).split(b"\0")[:-1]:
            facts, name = os.fsdecode(row).split("\t", 1)
            mode, _, blob, size = facts.split()
            if not mode.startswith("100") or int(size) > MAX_TRACKED_BYTES:
                if found.pop(name, None):
                    missed.append(name)
                continue
            # With filters, so that line endings are those of a checkout.
            data = _git(self.top, self.env, "cat-file", "--filters", f"--path={name}", blob)
            found[name] = data, int(mode, 8) & 0o777
        return found


def snapshot(folder: Path, env: Mapping[str, str]) -> Snapshot | None:
    """None outside a repository, or where git fails."""
    if not (top := work_tree(folder)):
        return None
    try:
        commit, names = _status(top, env)
    except HermesError as error:
        logger.warning("Changes by a command will not be tracked: %s", error)
        return None
    dirty, stamps, room = {}, {}, _MAX_SNAPSHOT_BYTES
    for name in sorted(names):
        try:
            dirty[name] = data, _ = _read(top / name, min(room, MAX_TRACKED_BYTES))
            room -= max(len(data or b""), 8192)
        except HermesError:
            stamps[name] = _stamp(top / name)
    return Snapshot(top, env, commit, dirty, stamps)


def _read(path: Path, limit_bytes: int = MAX_TRACKED_BYTES) -> tuple[bytes | None, int | None]:
    if path.resolve() != path or scrub(str(path)) != str(path):
        raise HermesError("Links, and names that are not Unicode, are not tracked.")
    found = disk.read(path, limit_bytes)
    return (found[0], stat.S_IMODE(found[1].st_mode)) if found else (None, None)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _status(top: Path, env: Mapping[str, str]) -> tuple[str | None, set[str]]:
    options = "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "-uall", "--ignore-submodules"
    commit, names = None, set()
    for row in os.fsdecode(_git(top, env, "status", *options)).split("\0"):
        if row.startswith("# branch.oid ") and not row.endswith("(initial)"):
            commit = row.split()[-1]
        elif fields := {"1": 8, "u": 10, "?": 1}.get(row[:1]):
            names.add(row.split(" ", fields)[-1])
    return commit, names


def _git(top: Path, env: Mapping[str, str], *arguments: str) -> bytes:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false", *arguments]
    clean = {name: value for name, value in env.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    try:
        return subprocess.run(
            command, cwd=top, env=clean, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise HermesError(f"git {arguments[0]} failed: {error}") from None
