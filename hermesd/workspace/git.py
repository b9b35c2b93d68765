"""Which project a folder belongs to, and which files a command changed. Only reads: no index, stash or ref moves."""

import contextlib
import logging
import os
import stat
import subprocess
import time
from collections.abc import Mapping, Sequence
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
_MAX_KEPT_FILES = 2000
_TIMEOUT_S = 20
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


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


class _Git(Struct, frozen=True):
    top: Path
    env: Mapping[str, str]
    launcher: tuple[str, ...]

    def __call__(self, *arguments: str) -> bytes:
        command = [*self.launcher, "git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false"]
        env = {name: value for name, value in self.env.items() if name not in _REDIRECTIONS}
        try:
            return subprocess.run(
                [*command, *arguments],
                cwd=self.top,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_S,
                check=True,
            ).stdout
        except (OSError, subprocess.SubprocessError) as error:
            raise HermesError(f"git {arguments[0]} failed: {error}") from None


class Snapshot(Struct, frozen=True):
    """A work tree, as its commit and the files that differ from it."""

    top: Path
    git: _Git
    commit: str | None
    dirty: dict[str, tuple[bytes | None, int | None]]
    unkept: dict[str, object]  # the stamps of files too large or too many to keep
    ignored: set[str]  # files, and folders with a final slash
    taken_ns: int

    def changes(self) -> tuple[list[Change], list[str]]:
        """What has changed since, and the names of changed files that cannot be undone."""
        commit, names, _ = _status(self.git)
        if commit and commit != self.commit:
            listing = ("diff-tree", self.commit, commit) if self.commit else ("ls-tree", commit)
            moved = self.git(listing[0], "-r", "-z", "--name-only", *listing[1:])
            names |= set(os.fsdecode(moved).split("\0")[:-1])
        missed = [name for name, stamp in self.unkept.items() if disk.stamp(f"{self.top}/{name}") != stamp]
        fresh = []
        for name in sorted(name for name in names if name not in self.dirty and name not in self.unkept):
            # A file that the command merely stopped ignoring is not new, and undo must not delete it.
            if not self._was_ignored(name):
                fresh.append(name)
            elif (stamp := disk.stamp(self.top / name)) and stamp[1] > self.taken_ns:
                missed.append(name)
        missed += fresh[MAX_CHANGED_FILES:]
        earlier = self.dirty | self._committed(fresh[:MAX_CHANGED_FILES], missed)
        changes: list[Change] = []
        room = _MAX_SNAPSHOT_BYTES
        for name, (before, mode) in sorted(earlier.items()):
            path = self.top / name
            try:
                after, _ = _read(path)
            except HermesError:
                missed.append(name)
                continue
            if before != after and (room <= 0 or len(changes) == MAX_CHANGED_FILES):
                missed.append(name)
            elif before != after:
                sides = [None if data is None else Content.decode(data) for data in (before, after)]
                changes.append(Change(path, path, sides[0], sides[1], mode))
                room -= len(after or b"")
        return changes, [scrub(name) for name in missed]

    def _was_ignored(self, name: str) -> bool:
        folders = (name[: n + 1] for n, letter in enumerate(name) if letter == "/")
        return bool(self.ignored) and (name in self.ignored or any(folder in self.ignored for folder in folders))

    def _committed(self, names: list[str], missed: list[str]) -> dict[str, tuple[bytes | None, int | None]]:
        found: dict[str, tuple[bytes | None, int | None]] = dict.fromkeys(names, (None, None))
        if not (self.commit and names):
            return found
        room = _MAX_SNAPSHOT_BYTES
        for row in self.git("ls-tree", "-r", "-l", "-z", self.commit, "--", *names).split(b"\0")[:-1]:
            facts, name = os.fsdecode(row).split("\t", 1)
            mode, _, blob, size = facts.split()
            if name not in found:
                continue  # It was in a folder that a file has replaced.
            if not mode.startswith("100") or int(size) > min(room, MAX_TRACKED_BYTES):
                del found[name]
                missed.append(name)
                continue
            # With filters, so that line endings are those of a checkout.
            data = self.git("cat-file", "--filters", f"--path={name}", blob)
            found[name], room = (data, int(mode, 8) & 0o777), room - len(data)
        return found


def snapshot(folder: Path, env: Mapping[str, str], launcher: Sequence[str] = ()) -> Snapshot | None:
    """None outside a repository, or where git fails. `launcher` starts git, for instance in a sandbox."""
    if not (top := work_tree(folder.resolve())):
        return None
    git = _Git(top, env, tuple(launcher))
    try:
        commit, names, ignored = _status(git)
    except HermesError as error:
        logger.warning("Changes by a command will not be tracked: %s", error)
        return None
    dirty: dict[str, tuple[bytes | None, int | None]] = {}
    stamps: dict[str, object] = {}
    room = _MAX_SNAPSHOT_BYTES
    for name in sorted(names):
        if len(dirty) < _MAX_KEPT_FILES:
            with contextlib.suppress(HermesError):
                dirty[name] = data, _ = _read(top / name, min(room, MAX_TRACKED_BYTES))
                room -= len(data or b"")
        if name not in dirty:
            stamps[name] = disk.stamp(f"{top}/{name}")
    return Snapshot(top, git, commit, dirty, stamps, ignored, time.time_ns())


def _read(path: Path, limit_bytes: int = MAX_TRACKED_BYTES) -> tuple[bytes | None, int | None]:
    if os.path.realpath(path) != str(path) or scrub(str(path)) != str(path):
        raise HermesError("Links, and names that are not Unicode, are not tracked.")
    found = disk.read(path, limit_bytes)
    return (found[0], stat.S_IMODE(found[1].st_mode)) if found else (None, None)


def _status(git: _Git) -> tuple[str | None, set[str], set[str]]:
    """The commit, the files that differ from it, and what is ignored."""
    options = "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "-uall", "--ignore-submodules"
    commit, names, ignored = None, set(), set()
    for row in os.fsdecode(git("status", *options, "--ignored=matching")).split("\0"):
        if row.startswith("# branch.oid ") and not row.endswith("(initial)"):
            commit = row.split()[-1]
        elif row.startswith("! "):
            ignored.add(row[2:])
        elif fields := {"1": 8, "u": 10, "?": 1}.get(row[:1]):
            names.add(row.split(" ", fields)[-1])
    return commit, names, ignored
