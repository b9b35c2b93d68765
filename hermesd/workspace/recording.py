"""Records what commands change, and gives each change one owner.

A snapshot shows that a file changed, but not who changed it. So whatever hermesd itself writes meanwhile is taken out,
as is what an editor reports as saved. Commands that overlap settle their claims here. A change that may still be
somebody else's is marked as uncertain, and undo asks about it.
"""

import asyncio
import fnmatch
import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from anyio import to_thread
from msgspec import Struct, structs

from hermesd.core.entries import NodeEdit
from hermesd.environments.git import Git
from hermesd.workspace import git
from hermesd.workspace.copies import MAX_COPIED_BYTES, Copies
from hermesd.workspace.snapshots import Difference, Snapshot

# A person is unlikely to save a file during a command that is shorter than this.
_BRIEF_S = 1
_WORD = re.compile(r"[^\s/'\"`=<>|&;(),]+")


class Recorded(Struct):
    """What one command changed."""

    files: list[Difference] = []
    nodes: list[NodeEdit] = []
    lost: list[str] = []  # changed, but not kept
    ignored: list[str] = []  # created, changed or removed, but ignored by git
    saved: list[str] = []  # saved in an editor meanwhile, so whatever the command did to them stays
    switched_branch: bool = False
    cut_short: bool = False  # the workspace has too many files to watch them all


class Watch:
    """One running command."""

    def __init__(self, owner: str, command: str, roots: Sequence[Path]) -> None:
        self.owner, self.roots = owner, roots
        self.words = frozenset(_WORD.findall(command))
        self.snapshot: Snapshot | None = None
        self.began_at = time.monotonic()
        self.others_wrote: dict[str, list[tuple[bytes | None, bytes | None]]] = {}  # each write's before and after
        self.others_own: set[str] = set()  # paths at which somebody else has changed a link, folder or mode
        self.contested: set[str] = set()
        globs = [word for word in self.words if "*" in word and re.search(r"\w", word)][:20]
        self._glob = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")

    def names(self, path: str) -> bool:
        """Whether the command mentions the file, or a folder of the workspace that holds it."""
        inside = (Path(path).relative_to(root).parts for root in self.roots if Path(path).is_relative_to(root))
        return any(part in self.words or self._glob.match(part) for part in next(inside, ()))

    def would_see(self, path: str, other: "Watch") -> bool:
        """Whether this command's snapshot is from before the change that the other one has found."""
        if not (self.snapshot and other.snapshot and any(map(Path(path).is_relative_to, self.roots))):
            return False
        return self.snapshot.before.watched.get(path) == other.snapshot.before.watched.get(path)

    def own_steps(self, difference: Difference) -> Iterator[tuple[bytes | None, bytes | None]]:
        """The parts of a file's change that lie between the writes of others."""
        content, writes = difference.before, self.others_wrote.get(difference.path, [])
        for before, after in writes:
            if content not in (before, after):
                yield content, before
            content = after
        # The last write may not have been made yet, or may have been rolled back.
        if difference.after not in (content, writes[-1][0] if writes else content):
            yield content, difference.after


class Recorder:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._copies: Copies | None = None
        self._running: list[Watch] = []
        self._finishing = asyncio.Lock()
        self._used_at = 0.0

    async def begin(
        self, owner: str, command: str, folders: Collection[Path], run_git: Git, private: Collection[Path]
    ) -> Watch:
        """Take the snapshot for a command of the session `owner`. Each watch must be finished."""
        if self._copies and self._copies.size_bytes > 2 * MAX_COPIED_BYTES:
            self.release(0)
        copies = self._copies = self._copies or Copies(self._home)
        self._running.append(watch := Watch(owner, command, _outermost(folders)))
        try:
            arguments = watch.roots, copies, run_git, set(map(str, private)), watch.words
            watch.snapshot = await to_thread.run_sync(Snapshot, *arguments)
        except BaseException:
            self._running.remove(watch)
            raise
        watch.began_at = time.monotonic()
        return watch

    async def finish(self, watch: Watch, saved_since: Callable[[float], Collection[Path]]) -> Recorded:
        assert watch.snapshot
        brief = time.monotonic() - watch.began_at < _BRIEF_S
        async with self._finishing:
            try:
                found = await to_thread.run_sync(watch.snapshot.compare)
            finally:
                self._running.remove(watch)
                self._used_at = time.monotonic()
            ignored = [path for path in found.ignored if path not in watch.others_wrote]
            recorded = Recorded(ignored=ignored, switched_branch=found.switched_branch, cut_short=found.cut_short)
            saved = set(map(str, saved_since(watch.began_at)))
            for number, difference in enumerate(found.differences, 1):
                self._record(watch, difference, recorded, brief, difference.path in saved)
                if number % 200 == 0:
                    await asyncio.sleep(0)
        # A folder that came or went with somebody else's files is theirs too.
        theirs = {str(x) for path in {*watch.others_wrote, *watch.others_own, *saved} for x in Path(path).parents}
        return structs.replace(recorded, nodes=[node for node in recorded.nodes if node.path not in theirs])

    def note_write(self, path: Path, before: bytes | None, after: bytes | None) -> None:
        """Tell the running commands that this change is not theirs."""
        for watch in self._running:
            watch.others_wrote.setdefault(str(path), []).append((before, after))

    def note_node(self, path: str) -> None:
        for watch in self._running:
            watch.others_own.add(path)

    def release(self, idle_s: float) -> None:
        """Free the copies, if no command has needed them for that long."""
        if self._copies and not self._running and time.monotonic() - self._used_at >= idle_s:
            self._copies.close()
            self._copies = None

    def _record(self, watch: Watch, difference: Difference, recorded: Recorded, brief: bool, saved: bool) -> None:
        path, steps = difference.path, list(watch.own_steps(difference))
        rest = (difference.node or difference.lost) and path not in watch.others_own
        if not ((steps or rest) and self._claims(watch, path)):
            return
        if saved:
            recorded.saved.append(path)
            return
        uncertain = (path in watch.contested or not brief) and not watch.names(path)
        for before, after in steps if not difference.lost else ():
            recorded.files.append(structs.replace(difference, before=before, after=after, uncertain=uncertain))
            self.note_write(Path(path), before, after)
        if rest:
            recorded.lost += [path] if difference.lost else []
            recorded.nodes += filter(None, [difference.node])
            self.note_node(path)

    def _claims(self, watch: Watch, path: str) -> bool:
        """Whether a change is this command's. Among rivals it goes to one that names the file, else to the latest."""
        rivals = [other for other in self._running if other.would_see(path, watch)]
        if not rivals:
            return True
        winner = max([watch, *rivals], key=lambda x: (x.names(path), x.began_at))
        if any(other.owner != watch.owner for other in rivals):
            winner.contested.add(path)
        if winner is not watch:
            watch.others_own.add(path)
        return winner is watch


def _outermost(folders: Collection[Path]) -> list[Path]:
    """The folders to watch. One in a repository stands for all of it, unless that is the user's home."""
    tops = {top if (top := git.work_tree(x)) and top != Path.home() else x for x in map(Path.resolve, folders)}
    return sorted(top for top in tops if tops.isdisjoint(top.parents))
