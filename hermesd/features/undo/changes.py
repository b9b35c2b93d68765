"""Lists the agent's changes that are still in the files and that the user has not kept, by file and by hunk."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from anyio import to_thread
from msgspec import Struct

from hermesd.agent import Turn
from hermesd.core.entries import Edited, FileEdit, FileMode, Symlink
from hermesd.core.errors import HermesError
from hermesd.core.extensions import ChangedFile, ChangesResponse, Hunk
from hermesd.core.tasks import offload
from hermesd.features.undo.nodes import node_at
from hermesd.features.undo.plans import Blobs, current_stacks
from hermesd.features.undo.restore import caveats_of, names
from hermesd.features.undo.weave import Line, Run, Weave
from hermesd.store.edits import digest
from hermesd.workspace import notebooks
from hermesd.workspace.content import size_of
from hermesd.workspace.files import View
from hermesd.workspace.proposal import Change

_MAX_FILES = 500
_MAX_FILE_BYTES = 2_000_000
_MAX_LISTED_CHARS = 8_000_000
_MAX_FAULTS = 8


class Step(Struct, frozen=True):
    """One logged change to one file."""

    position: int
    index: int  # among the files of that entry
    edit: FileEdit
    kept: str | None  # the digest of the file before it, with the parts of it that the user has kept


class Changed(Struct, frozen=True):
    """One file's changes. The weave has three versions for each step: before, kept and after."""

    view: View
    steps: list[Step]
    weave: Weave
    listed: ChangedFile

    def lines_of(self, hunks: Collection[str]) -> frozenset[Line]:
        runs = (run for run, hunk in zip(self.weave.runs, self.listed.hunks, strict=True) if hunk.id in hunks)
        return frozenset(line for run in runs for line in run.lines)


class Listing(Struct, frozen=True):
    entries: dict[int, Edited]  # those in the scope, by position
    blobs: Blobs
    files: list[Changed] = []
    notes: list[str] = []

    def response(self, *notes: str) -> ChangesResponse:
        return ChangesResponse([file.listed for file in self.files], [*notes, *self.notes])


async def listing(turn: Turn, scope: str) -> Listing:
    stacks = current_stacks(turn.history)
    since = stacks.done[-1].turn if stacks.done and scope == "turn" else 0
    turns = [changes for changes in stacks.done if scope == "session" or changes.turn == since]
    entries = dict(sorted(item for changes in turns for item in changes.entries.items()))
    steps = [
        Step(position, index, edit, stacks.kept.get((position, index), edit.before))
        for position, entry in entries.items()
        for index, edit in enumerate(entry.files)
    ]
    result, chars, faults = Listing(entries, Blobs(turn)), 0, []
    large, later, recoded = list[Path](), list[Path](), list[Path]()
    by_file, others = await to_thread.run_sync(_by_file, steps, entries)
    for own in by_file:
        path = Path(own[0].edit.path)
        if len(result.files) >= _MAX_FILES or chars > _MAX_LISTED_CHARS:
            later.append(path)
            continue
        try:
            file = await _changed(turn, own, result.blobs)
        except HermesError as error:
            faults.append(str(error))
            continue
        if file is None:
            large.append(path)
        elif file.listed.hunks:
            result.files.append(file)
            chars += len(file.listed.old_text or "") + len(file.listed.new_text or "")
        elif _is_recoded(file.weave):
            recoded.append(path)
    rows = {
        "These changed while a command ran that does not name them, so the changes may be your own": [
            file.view.path for file in result.files if any(step.edit.uncertain for step in file.steps)
        ],
        "These are listed once you have decided on the others": later,
        "Too large to list, though `/undo` covers them": large,
        "Links, modes, encodings and line endings are not listed, though `/undo` covers them": [*others, *recoded],
        "Also changed, but not recorded": [Path(path) for entry in entries.values() for path in entry.lost],
    }
    result.notes.extend(f"{text}: {names(turn, paths)}." for text, paths in rows.items() if paths)
    commands = (entry for position, entry in stacks.caveats.items() if position >= since)
    result.notes.extend([*faults[:_MAX_FAULTS], *caveats_of([*entries.values(), *commands])])
    return result


def _by_file(steps: list[Step], entries: Mapping[int, Edited]) -> tuple[list[list[Step]], list[Path]]:
    """The steps of each file that has some left to review, and the links and modes that the entries have changed."""
    nodes = [node for entry in entries.values() for node in entry.nodes if node_at(node.path) == node.after]
    links = {node.path for node in nodes if isinstance(node.after, Symlink)}
    by_file = defaultdict(list)
    for step in steps:
        # Where a link has taken a file's place, the path now leads to another file.
        if not links or links.isdisjoint(map(str, (path := Path(step.edit.path), *path.parents))):
            by_file[os.path.realpath(step.edit.path)].append(step)
    others = [
        Path(x.path)
        for x in nodes
        if Symlink in (type(x.before), type(x.after)) or type(x.before) is type(x.after) is FileMode
    ]
    return [own for _, own in sorted(by_file.items()) if any(x.kept != x.edit.after for x in own)], others


async def _changed(turn: Turn, steps: list[Step], blobs: Blobs) -> Changed | None:
    """Finds a file's hunks. Returns None if its text is too large to send."""
    view = await turn.files.open(Path(steps[0].edit.path))
    versions = [await blobs.content(name) for x in steps for name in (x.edit.before, x.kept, x.edit.after)]
    versions.append(view.content)
    if any(x and len(x.text or "") > _MAX_FILE_BYTES for x in versions):
        return None

    def compare() -> Changed:
        weave = Weave(versions, range(2, len(versions), 3), indivisible=notebooks.is_notebook(view.path))
        without = weave.without({line for run in weave.runs for line in run.lines})
        old, new = Change(view.path, view.real, without, view.content).texts
        runs = [Run(run.lines, 0, old or "", new) for run in weave.runs] if weave.binary else weave.runs
        hunks = list(_hunks(str(view.path), runs))
        return Changed(view, steps, weave, ChangedFile(str(view.path), old, new if view.content else None, hunks))

    return await offload(size_of(*versions), compare)


def _hunks(path: str, runs: list[Run]) -> Iterator[Hunk]:
    """Names each hunk by its content. When one of several twins goes, the ids of the others change too."""
    keys = ["\0".join((path, run.old_text, run.new_text, *sorted({x.text for x in run.lines}))) for run in runs]
    totals, so_far = Counter(keys), Counter[str]()
    for run, key in zip(runs, keys, strict=True):
        so_far[key] += 1
        name = digest(f"{key}\0{so_far[key]}/{totals[key]}".encode())[:16]
        yield Hunk(name, path, run.start + 1, run.old_text, run.new_text)


def _is_recoded(weave: Weave) -> bool:
    """Whether the file is as the agent left it, which differs from before in no line's text."""
    return weave.versions[1] != weave.versions[-2] == weave.versions[-1] and weave.versions[-3] != weave.versions[-2]
