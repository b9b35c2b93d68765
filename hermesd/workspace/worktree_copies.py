"""Copies named ignored files, such as `.env`, into a new worktree. Every call blocks."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import structs

from hermesd.core.errors import HermesError
from hermesd.environments.git import run as run_git
from hermesd.workspace import disk, worktrees
from hermesd.workspace.content import read_content
from hermesd.workspace.worktrees import Worktree

INCLUDE_FILE = ".worktreeinclude"
MAX_BYTES = 2**30


def copy(
    worktree: Worktree, patterns: Sequence[str], env: Mapping[str, str], check_cancelled: Callable[[], None]
) -> tuple[list[str], list[str]]:
    """Copies what the project's list or the patterns name. Returns the files copied, and those left out, with why."""
    origin, folder, room_bytes = Path(worktree.origin), Path(os.path.realpath(worktree.folder)), MAX_BYTES
    copied: list[str] = []
    left: list[str] = []
    links: list[str] = []
    try:
        for name in _named(origin, patterns, env):
            check_cancelled()
            source, target = origin / name, folder / name
            if os.path.lexists(target):  # It is not ignored, so the worktree has it.
                continue
            try:
                status = source.lstat()
                is_link = stat.S_ISLNK(status.st_mode)
                if not (is_link or stat.S_ISREG(status.st_mode)):
                    left.append(f"{name} (a repository of its own)")
                elif not Path(os.path.realpath(target.parent)).is_relative_to(folder):
                    left.append(f"{name} (behind a link)")
                elif status.st_size > room_bytes:
                    left.append(f"{name} (over {MAX_BYTES // 2**30} GiB in all)")
                else:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(source, target, follow_symlinks=False)
                    room_bytes -= status.st_size
                    (links if is_link else copied).append(name)
            except OSError as error:
                left.append(f"{name} ({error.strerror})")
    finally:
        # A link can lead out by way of another, so they are judged once all are there.
        out = {name for name in links if not Path(os.path.realpath(folder / name)).is_relative_to(folder)}
        for name in sorted(out):
            (folder / name).unlink()
            left.append(f"{name} (a link that leads out)")
        if copied := copied + [name for name in links if name not in out]:
            times = {os.fsencode(name): _changed_at(folder / name) for name in copied}
            worktrees.save(structs.replace(worktree, copied=times))
    return copied, left


def changed(worktree: Worktree) -> list[str]:
    """Names the copies that have been changed since."""
    times = ((os.fsdecode(name), then) for name, then in worktree.copied.items())
    return [name for name, then in times if _changed_at(Path(worktree.folder, name)) not in (then, 0)]


def _changed_at(path: Path) -> int:
    return stamp[1] if (stamp := disk.stamp(path)) else 0


def _named(origin: Path, patterns: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Lists the untracked files that match. The user's patterns come last, so that they can overrule the project's."""
    content = read_content(origin / INCLUDE_FILE)
    if content and content.text is None:
        raise HermesError(f"{INCLUDE_FILE} is not text.")
    if not (lines := [*((content and content.text) or "").splitlines(), *patterns]):
        return []
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="hermesd-") as file:
        print(*lines, sep="\n", file=file, flush=True)
        arguments = "ls-files", "-z", "--others", "--ignored", f"--exclude-from={file.name}"
        return os.fsdecode(run_git(origin, env, *arguments, timeout_s=120)).split("\0")[:-1]
