"""Logs what a command or script does to files, for undo, and tells the model."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path

import anyio
from msgspec import structs

from hermesd.agent import Outcome, Turn, shown
from hermesd.agent.checks import tell_servers
from hermesd.core.entries import Folder
from hermesd.core.errors import HermesError
from hermesd.core.text import listed, one_line, scrub
from hermesd.environments.environment import Environment
from hermesd.environments.process import Process
from hermesd.workspace.content import content_of
from hermesd.workspace.git import work_tree
from hermesd.workspace.proposal import Change, logged_diffs
from hermesd.workspace.recording import Recorded, Watch
from hermesd.workspace.snapshots import Difference

_MAX_DIFFS = 200
_MAX_NAMED = 8


class Changes:
    """What happens to files between `watch` and `collect`, which may alternate."""

    def __init__(self, turn: Turn, environment: Environment, cwd: Path, command: str, writing: str) -> None:
        """`writing` is the part of the command that may write. The files that it mentions count as the command's."""
        self._turn, self._environment, self._cwd, self._writing = turn, environment, cwd, writing
        self._label = f"`{one_line(command, 60)}`"
        self._watch: Watch | None = None
        self._changes: list[Change] = []
        self._changed: list[str] = []
        self._lost: list[str] = []
        self._failure = ""

    async def start(self, launch: Callable[[], Awaitable[Process]], *, watched: bool = True) -> Process:
        """Begin to watch, and then launch the command."""
        if watched:
            await self.watch()
        try:
            return await launch()
        except BaseException:
            await self.collect()
            raise

    async def watch(self) -> None:
        turn = self._turn
        run_git = await self._environment.git_runner(turn.env, self._cwd)
        # Outside the workspace, only a repository is watched: a folder such as /tmp is everybody's.
        folders = [*turn.territory.roots, *filter(work_tree, [self._cwd])]
        try:
            recorder, private = turn.files.shared.recorder, [turn.territory.all_state]
            self._watch = await recorder.begin(turn.lander.session, self._writing, folders, run_git, private)
        except OSError as error:
            await self._note_failure(error.strerror or "")

    async def collect(self) -> None:
        watch, self._watch, shared = self._watch, None, self._turn.files.shared
        with anyio.CancelScope(shield=True):
            try:
                if watch:
                    await self._remember(await shared.recorder.finish(watch, shared.saved_since))
            except (HermesError, OSError) as error:
                await self._note_failure(str(error))

    async def note_unwatched(self) -> None:
        caveat = f"What {self._label} changes in the background is not covered."
        await self._turn.commit(structs.replace(self._turn.edited(), caveat=caveat))

    async def added_to(self, outcome: Outcome) -> Outcome:
        await self.collect()
        lists = {"Files changed": self._changed, "Changed, but beyond undo": self._lost}
        notes = [f"[{heading}: {self._names(paths)}]" for heading, paths in lists.items() if paths]
        diffs = await anyio.to_thread.run_sync(logged_diffs, self._changes[:_MAX_DIFFS]) if self._changes else ()
        text = "\n".join([outcome.text, *notes, *filter(None, [self._failure])])
        return structs.replace(outcome, text=text, diffs=diffs)

    async def _remember(self, found: Recorded) -> None:
        turn, changed = self._turn, bool(found.files or found.nodes or found.lost)
        caveats = [
            found.ignored and f"{self._label} changed ignored files, which stay so: {self._names(found.ignored)}.",
            found.saved and f"You saved these while {self._label} ran, so they stay: {self._names(found.saved)}.",
            found.switched_branch and f"{self._label} switched the branch. Only git can switch it back.",
            found.cut_short and f"The workspace has too many files, so not all were watched while {self._label} ran.",
        ]
        if changed or any(caveats):
            caveat = " ".join(text for text in caveats if isinstance(text, str))
            entry = structs.replace(turn.edited(), nodes=tuple(found.nodes), lost=tuple(found.lost), caveat=caveat)
            await turn.lander.remember(found.files, entry)
        changes = await anyio.to_thread.run_sync(_decoded, found.files) if found.files else []
        for change in changes:
            if change.base:
                turn.files.note_changed_on_disk(change.real, change.base)
        tell_servers(turn, changes)
        self._changes += changes
        self._lost += found.lost
        self._changed += [str(change.path) for change in changes]
        self._changed += [x.path for x in found.nodes if not isinstance(x.before or x.after, Folder)]

    async def _note_failure(self, why: str) -> None:
        self._failure = f"[Its changes to files cannot be undone: {why}]"
        caveat = f"What {self._label} changed could not be recorded: {why}"
        with contextlib.suppress(HermesError):
            await self._turn.commit(structs.replace(self._turn.edited(), caveat=caveat))

    def _names(self, paths: Iterable[str]) -> str:
        return scrub(listed((shown(self._turn.cwd, Path(path)) for path in paths), _MAX_NAMED))


def _decoded(files: list[Difference]) -> list[Change]:
    return [Change(Path(x.path), Path(x.path), content_of(x.before), content_of(x.after)) for x in files]
