"""Works out what taking some logged changes back, or making them again, would do to the files as they now are."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

from anyio import to_thread
from msgspec import Struct, structs

from hermesd.agent import History, Turn
from hermesd.core.entries import (
    Amendment,
    Edited,
    FileEdit,
    FileMode,
    Folder,
    Isolated,
    Kept,
    NodeEdit,
    Prompted,
    Symlink,
)
from hermesd.core.errors import HermesError
from hermesd.core.tasks import offload
from hermesd.features.undo.nodes import node_at
from hermesd.store import edits
from hermesd.workspace import disk
from hermesd.workspace.content import Content, content_of, size_of
from hermesd.workspace.files import View, open_on_disk
from hermesd.workspace.merging import Conflict
from hermesd.workspace.proposal import Change, rebase

_Sides = tuple[Content | None, Content | None]


class TurnChanges(Struct):
    turn: int  # the position at which the turn began
    entries: dict[int, Edited] = {}  # by position
    skipped: bool = False  # /undo found that these changes were gone, and has said so
    reverted: bool = False  # the user has reverted some of them, which the entries no longer hold

    @property
    def branch(self) -> str | None:
        return next(reversed(self.entries.values())).branch


class Stacks(Struct):
    """The changes in one place: the session's own folder, or one worktree."""

    done: list[TurnChanges] = []
    undone: list[TurnChanges] = []
    caveats: dict[int, Edited] = {}  # by position, commands that changed only what undo does not cover
    kept: dict[tuple[int, int], str | None] = {}  # by position and index, `Amendment.kept`

    @property
    def standing(self) -> dict[int, Edited]:
        return dict(sorted(item for changes in self.done for item in changes.entries.items()))

    def take(self, position: int, entry: Edited, turn: int) -> None:
        if entry.action == "edit" and not (entry.files or entry.nodes or entry.lost):
            self.caveats[position] = entry
        elif entry.action == "edit":
            if not self.done or self.done[-1].turn != turn:
                self.done.append(TurnChanges(turn))
            self.done[-1].entries[position] = entry
            self.undone.clear()
        elif entry.action == "redo" and self.undone:
            self.done.append(self.undone.pop())
        elif entry.action in ("undo", "skip"):
            self._take_undo(entry)
        self.amend(entry.amends)

    def amend(self, amendments: Iterable[Amendment]) -> None:
        for position, own in groupby(amendments, lambda x: x.position):
            for changes in (x for x in self.done if position in x.entries):
                entry = changes.entries[position]
                files = list(entry.files)
                # An import may have dropped some of the entry's files.
                for x in (x for x in own if 0 <= x.index < len(files) and files[x.index].path == x.path):
                    changes.reverted |= files[x.index].after != x.after
                    files[x.index] = structs.replace(files[x.index], before=x.before, after=x.after)
                    self.kept[position, x.index] = x.kept
                changes.entries[position] = structs.replace(entry, files=tuple(files))

    def _take_undo(self, entry: Edited) -> None:
        at = next((n for n in reversed(range(len(self.done))) if entry.turn in (None, self.done[n].turn)), None)
        if at is None:
            return
        target = self.done[at]
        target.skipped = entry.action == "skip"
        self.caveats = {position: x for position, x in self.caveats.items() if position < target.turn}
        if entry.action == "undo":
            # Later changes were skipped. They built on these, and so can only still be there on another branch.
            self.done[at:] = [later for later in self.done[at + 1 :] if later.branch not in (None, entry.branch)]
            self.undone.append(target)


def stacks_at(history: History, stop: int | None = None) -> tuple[str | None, dict[str | None, Stacks]]:
    """The worktree that the session was in just before a position, and the stacks of each place."""
    places: dict[str | None, Stacks] = {None: Stacks()}
    place, prompt, active = None, 0, set(history.active)
    for position, entry in enumerate(history.entries[:stop]):
        if isinstance(entry, Isolated):
            place, prompt = entry.worktree, position
            places.setdefault(place, Stacks())
        elif isinstance(entry, Prompted) and not entry.joined:
            prompt = position
        elif isinstance(entry, Edited) and position in active:
            places[place].take(position, entry, prompt if entry.turn is None else entry.turn)
        elif isinstance(entry, Kept) and position in active:
            places[place].amend(entry.amends)
    return place, places


def current_stacks(history: History) -> Stacks:
    place, places = stacks_at(history)
    return places[place]


class Blobs:
    """A session's stored contents, each read once."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._contents: dict[str | None, Content | None] = {None: None}

    async def content(self, name: str | None) -> Content | None:
        if name and name not in self._contents:
            data = await edits.read_blob(self._turn.database, self._turn.session.id, name)
            self._contents[name] = await offload(len(data), content_of, data)
        return self._contents[name]


class Plan(Struct):
    changes: list[Change] = []
    blocked: list[Change] = []  # files that can be created only once a link, folder or file is out of the way
    nodes: list[NodeEdit] = []
    conflicts: list[Change] = []  # each from what was expected to what is there; the plan leaves these files alone
    faults: list[str] = []  # why a file cannot be looked at
    uncertain: list[Path] = []  # perhaps not changed by this session
    already: list[Path] = []  # as they should be, without any change
    unsaved: list[Path] = []  # those of them that are so only in an editor's buffer
    lost: list[Path] = []  # these cannot be restored
    left: list[Path] = []  # the user wants these to stay as they are
    kept: list[Path] = []  # not deleted, since each may be the only copy of something
    set_aside: list[Path] = []  # new files that hold what may be the only copy of something

    @property
    def is_empty(self) -> bool:
        return not (self.changes or self.blocked or self.nodes)


async def plan(
    turn: Turn,
    back: Iterable[Edited],
    again: Iterable[Edited] = (),
    leave: Sequence[Path] = (),
    *,
    careful: bool = True,
) -> Plan:
    """Take the entries in `back` back, newest first, and then make those in `again`. Paths in `leave` stay as they are.

    A plan that is not `careful` is only for showing: it overrides conflicts, and would delete only copies.
    """
    backward, forward, left = list(back)[::-1], list(again), set(map(str, leave))
    files = [_inverse(x) for entry in backward for x in reversed(entry.files)]
    files += [
        structs.replace(x, only_copy=False, source=None, uncertain=False) for entry in forward for x in entry.files
    ]
    nodes = [NodeEdit(x.path, x.after, x.before) for entry in backward for x in reversed(entry.nodes)]
    nodes += [x for entry in forward for x in entry.nodes]
    result = Plan(left=list(leave), lost=[Path(path) for entry in backward for path in entry.lost])
    files = [x for x in files if x.path not in left and x.before != x.after]  # A revert can leave nothing of a step.
    planner = _Planner(turn, result, files, [x for x in nodes if x.path not in left])
    await planner.run(careful)
    if careful and (result.lost or left):
        planner.delete_nothing()
    await to_thread.run_sync(planner.plan_folders)
    return result


def _inverse(file: FileEdit) -> FileEdit:
    """In the result, `only_copy` and `source` are about `before`."""
    return structs.replace(file, before=file.after, after=file.before)


class _Planner:
    def __init__(self, turn: Turn, plan: Plan, files: Sequence[FileEdit], nodes: Sequence[NodeEdit]) -> None:
        self.plan = plan
        self._turn, self._files, self._paths = turn, files, {file.path for file in files}
        self._nodes: dict[str, NodeEdit] = {}  # the net change at each path
        for node in nodes:
            self._nodes[node.path] = structs.replace(self._nodes.get(node.path, node), after=node.after)
        self._content = Blobs(turn).content

    async def run(self, careful: bool) -> None:
        for (_, blocked), steps in (await to_thread.run_sync(self._by_file)).items():
            path, changes = Path(steps[0].path), self.plan.blocked if blocked else self.plan.changes
            try:
                view = View(path, path, None, None, None) if blocked else await self._turn.files.open(path)
                await self._plan_file(view, steps, changes, careful)
            except HermesError as error:
                self.plan.faults.append(str(error))

    def _by_file(self) -> dict[tuple[str, bool], list[FileEdit]]:
        """The steps for each real path, with whether something that is to go is in that file's way."""
        self._plan_nodes()
        leaving = {x.path for x in self.plan.nodes if x.before and type(x.before) is not type(x.after)}
        leaving |= {x.path for x in self._files if x.after is None and os.path.isfile(x.path)}
        by_file: dict[tuple[str, bool], list[FileEdit]] = defaultdict(list)
        for file in self._files:
            path = Path(file.path)
            in_the_way = [x for x in map(str, path.parents) if x in leaving and not _is_folder(x)]
            blocked = bool(in_the_way) or (file.path in leaving and (path.is_symlink() or path.is_dir()))
            by_file[file.path if blocked else os.path.realpath(path), blocked].append(file)
        return by_file

    def _plan_nodes(self) -> None:
        """A link, folder or mode that has changed again since is the user's, and stays."""
        for node in self._nodes.values():
            now = node_at(node.path)
            # Where one kind of thing takes the place of another, the path holds the other kind until then.
            absent = node.before is None and (now is None or (isinstance(now, FileMode) and node.path in self._paths))
            if node.before == node.after or now == node.after:
                continue
            if absent or now == node.before or (now is None and isinstance(node.before, FileMode)):
                self.plan.nodes.append(node)
            elif isinstance(node.after, Symlink):
                self.plan.lost.append(Path(node.path))

    async def _plan_file(self, view: View, steps: list[FileEdit], changes: list[Change], careful: bool) -> None:
        sides = [(await self._content(step.before), await self._content(step.after)) for step in steps]
        uncertain = any(step.uncertain for step in steps)
        size = size_of(view.content, *(content for pair in sides for content in pair))
        try:
            result = await offload(size, _carry, sides, view.content)
        except Conflict:
            if careful:
                self.plan.conflicts.append(Change(view.path, view.real, sides[0][0], view.content))
                self.plan.uncertain += [view.path] * uncertain
                return
            result = sides[-1][1]
        only_copy = careful and await self._is_only_copy(steps)
        if result == view.content:
            if sides[0][0] != sides[-1][1]:
                self.plan.already.append(view.path)
                with contextlib.suppress(Conflict):
                    if view.unsaved and await offload(size, _carry, sides, view.saved) != view.saved:
                        self.plan.unsaved.append(view.path)
        elif not (view.status and result and os.access(view.real, os.W_OK)) and disk.write_obstacle(view.real, None):
            (self.plan.lost if result else self.plan.kept).append(view.path)  # Its folder is read-only.
        elif only_copy and result is None:
            self.plan.kept.append(view.path)
        else:
            changes.append(Change(view.path, view.real, view.content, result, steps[-1].mode))
            self.plan.uncertain += [view.path] * uncertain
            if only_copy and view.content:
                names = (view.real.with_name(f"{view.real.name}.kept{n or ''}") for n in range(1000))
                self.plan.set_aside.append(aside := next(name for name in names if not os.path.lexists(name)))
                changes.insert(0, Change(aside, aside, None, view.content, view.mode))

    async def _is_only_copy(self, steps: list[FileEdit]) -> bool:
        """Whether the file's content came from a place that will not hold it once the plan is carried out."""
        for step in steps:
            if step.source and step.source not in self._paths:
                with contextlib.suppress(HermesError):
                    if (await open_on_disk(Path(step.source))).saved == await self._content(step.before):
                        continue
                return True
        return any(step.only_copy for step in steps)

    def delete_nothing(self) -> None:
        """What cannot be restored may live on in any of the files that would go."""
        plan = self.plan
        plan.kept += [change.path for change in plan.changes if change.result is None]
        plan.changes = [change for change in plan.changes if change.result]
        staying = set(plan.kept)
        stuck = [x for x in plan.blocked if x.path.is_dir() or not staying.isdisjoint(x.path.parents)]
        plan.lost += [change.path for change in stuck]
        plan.blocked = [change for change in plan.blocked if change not in stuck]

    def plan_folders(self) -> None:
        """A folder goes only if it will be empty, and nothing can take the place of what stays."""
        plan = self.plan
        going = {str(change.real) for change in plan.changes if change.result is None}
        kept = []
        for node in sorted(plan.nodes, key=lambda node: node.path, reverse=True):
            removes = isinstance(node.before, Folder) and not isinstance(node.after, Folder)
            stays = removes and not going.issuperset(f"{node.path}/{name}" for name in os.listdir(node.path))
            if stays or (node.before is None and os.path.lexists(node.path) and node.path not in going):
                plan.lost += [Path(node.path)] * isinstance(node.after, Symlink)
            else:
                kept.append(node)
                going |= {node.path} if node.after is None else set()
        plan.nodes = kept


def _is_folder(path: str) -> bool:
    return isinstance(node_at(path), Folder)


def _carry(steps: list[_Sides], content: Content | None) -> Content | None:
    """Make the steps one by one, so that what the user did between two of them stays. Raises Conflict."""
    first = 0
    for last, (_, result) in enumerate(steps):
        try:
            content, first = rebase(steps[first][0], result, content), last + 1
        except Conflict:
            # The user may have gone several steps back already. Then this step fits only together with the next.
            if last + 1 == len(steps) or steps[last + 1][0] != result:
                raise
    return content
