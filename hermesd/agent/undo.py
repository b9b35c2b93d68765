"""Taking edits back, turn by turn, around whatever the user has typed since."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from anyio import to_thread
from msgspec import Struct

from hermesd.agent.approval import ALLOW, REJECT
from hermesd.agent.history import History
from hermesd.agent.turn import Turn
from hermesd.core.entries import CallEnded, CallView, Edited, FileEdit, Isolated, Noted, Prompted, Rewound
from hermesd.core.errors import HermesError
from hermesd.core.events import CallStarted
from hermesd.core.frontend import Permission
from hermesd.core.text import clip, fenced, one_line
from hermesd.store import edits
from hermesd.tools.tool import shown
from hermesd.workspace import diffing, merging
from hermesd.workspace.content import Content
from hermesd.workspace.proposal import Change, Proposal, describe_change, logged_diffs, rebase

_MAX_DIFF_CHARS = 200_000
_MAX_NAMED = 20


class _Group(Struct):
    prompt: int  # the position of the prompt whose turn made these edits
    files: list[tuple[int, FileEdit]]  # each with the position at which it was first made

    @property
    def edits(self) -> list[FileEdit]:
        return [file for _, file in self.files]


def _stacks(history: History) -> tuple[list[_Group], list[_Group]]:
    """The turns whose edits stand, and the undoings that can be redone. Files know nothing of rewound branches."""
    done: list[_Group] = []
    undone: list[_Group] = []
    outside: tuple[list[_Group], list[_Group]] | None = None  # set aside while the session is in a worktree
    prompt = 0
    for position, entry in enumerate(history.entries):
        match entry:
            case Prompted(joined=False):
                prompt = position
            case Isolated(worktree):
                # Edits in a worktree count only there. Merging them is an edit of its own.
                outside = outside or (done, undone)
                (done, undone), outside = (([], []), outside) if worktree else (outside, None)
                prompt = position
            case Edited(action="edit"):
                if not done or done[-1].prompt != prompt:
                    done.append(_Group(prompt, []))
                done[-1].files += [(position, file) for file in entry.files]
                undone.clear()
            case Edited(action="undo" | "redo"):
                source, target = (done, undone) if entry.action == "undo" else (undone, done)
                if source:
                    group = source.pop()
                    target.append(_Group(group.prompt, [(group.prompt + 1, file) for file in entry.files]))
            case Rewound():
                # A message that joined a turn can be gone back to, which leaves the turn's earlier edits.
                kept = (_Group(group.prompt, [x for x in group.files if x[0] <= entry.to]) for group in done)
                done, undone = [group for group in kept if group.files], []
    return done, undone


async def undo(turn: Turn, argument: str) -> str:
    if argument:
        return "`/undo` takes back one turn at a time, and has no argument. `/rewind` goes further."
    if not (done := _stacks(turn.history)[0]):
        return "There is nothing to undo."
    names = await _revert(turn, done[-1].edits, "undo")
    await turn.commit(Noted(f"The user undid your last edits to: {names}. Do not make them again unless asked."))
    return f"Undid the edits to {names}. `/redo` brings them back."


async def redo(turn: Turn, _: str) -> str:
    if not (undone := _stacks(turn.history)[1]):
        return "There is nothing to redo."
    names = await _revert(turn, undone[-1].edits, "redo")
    await turn.commit(Noted(f"The user restored the edits that they had undone, to: {names}."))
    return f"Restored the edits to {names}."


async def rewind(turn: Turn, argument: str) -> str:
    prompts = turn.history.prompts()
    if not prompts:
        return "There is no prompt to go back to."
    if not (argument.isdecimal() and len(argument) < 10 and 1 <= int(argument) <= len(prompts)):
        rows = [f"{number}. {one_line(entry.text, 100)}" for number, (_, entry) in enumerate(prompts, 1)]
        return "\n".join(
            ["`/rewind NUMBER` goes back to just before a prompt, files and conversation both:\n", *rows[-50:]]
        )
    position, entry = prompts[int(argument) - 1]
    files = [file for group in _stacks(turn.history)[0] for at, file in group.files if at > position]
    restored = f" Restored {await _revert(turn, files, 'rewind')}." if files else ""
    await turn.commit(Rewound(position))
    turn.session.visited_folders.clear()
    forgotten = f"The model has forgotten it and all after it:\n{fenced(entry.text)}"
    return f"Went back to before prompt {argument}.{restored} {forgotten}"


async def diff(turn: Turn, _: str) -> str:
    files = [file for group in _stacks(turn.history)[0] for file in group.edits]
    rows = []
    for change in (await _reversal(turn, files, lenient=True)).changes:
        name = shown(turn.cwd, change.path)
        # The reversal's result is how the file would be without the session.
        now, original = change.texts
        heading = (
            f"--- {f'a/{name}' if change.result else '/dev/null'}\n+++ {f'b/{name}' if change.base else '/dev/null'}\n"
        )
        body = await to_thread.run_sync(diffing.unified, original, now or "")
        rows.append(heading + (body or "(empty, or changed only in its line endings, encoding or binary data)\n"))
    return fenced(clip("".join(rows), _MAX_DIFF_CHARS), "diff") if rows else "This session has changed no file."


async def _revert(turn: Turn, files: Sequence[FileEdit], action: Literal["undo", "redo", "rewind"]) -> str:
    proposal = await _reversal(turn, files, lenient=False)
    view, call_id = CallView(action.capitalize(), "edit"), f"{action}-{len(turn.history.entries)}"
    # A log can be imported, so what it says was edited is no licence to write just anywhere.
    reasons = [f"{c.path}: {why}." for c in proposal.changes if (why := turn.territory.protection(c.path))]
    turn.publish(CallStarted(call_id, view))
    ended = CallEnded(call_id, False, "Nothing was changed.", view)
    try:
        if reasons and turn.mode != "auto":
            request = Permission(call_id, view, (ALLOW, REJECT), logged_diffs(proposal.changes), notes=tuple(reasons))
            if (await turn.ask(request)).choice != ALLOW.id:
                raise HermesError("Nothing was changed.")
        changes = [item.change for item in await turn.lander.land(proposal, Edited((), action))]
        turn.tell_servers(changes)
        ended = CallEnded(call_id, True, "", view, diffs=await to_thread.run_sync(logged_diffs, changes))
    finally:
        turn.publish(ended)
    names = list(dict.fromkeys(shown(turn.cwd, Path(file.path)) for file in files))
    return ", ".join(names[:_MAX_NAMED]) + (f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else "")


async def _reversal(turn: Turn, files: Sequence[FileEdit], *, lenient: bool) -> Proposal:
    """Edits are taken back one by one, newest first, so that what the user did between two of them stays."""
    changes: dict[Path, Change] = {}
    for file in reversed(files):
        path = Path(file.path)
        if (change := changes.get(Path(os.path.realpath(path)))) is None:
            try:
                view = await turn.files.open(path)
            except HermesError as error:
                if lenient:
                    continue
                raise HermesError(f"Nothing was changed. {error}") from None
            change = Change(path, view.real, view.content, view.content)
        sides = await edits.read_sides(turn.database, turn.session.id, file)
        before, after = [None if data is None else await to_thread.run_sync(Content.decode, data) for data in sides]
        try:
            earlier = await to_thread.run_sync(rebase, after, before, change.result)
        except merging.Conflict:
            if not lenient:
                since = fenced(clip(await to_thread.run_sync(describe_change, after, change.result), 4000), "diff")
                raise HermesError(
                    f"Nothing was changed, because of a conflict: {shown(turn.cwd, path)} has been changed in the same "
                    f"place since. Take that change back, or ask for the edit to be reverted.\n{since}"
                ) from None
            earlier = before
        changes[change.real] = Change(change.path, change.real, change.base, earlier, file.mode)
    return Proposal(list(changes.values()))
