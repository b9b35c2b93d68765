"""Carries out a plan, and says what became of each file."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import anyio
from anyio import to_thread
from msgspec import structs

from hermesd.agent import Turn, shown
from hermesd.agent.approval import ALLOW, REJECT
from hermesd.agent.checks import tell_servers
from hermesd.core.entries import CallEnded, CallView, Edited, Folder, Symlink
from hermesd.core.errors import HermesError
from hermesd.core.frontend import CallStarted, Option, Permission
from hermesd.core.text import clip, fenced, listed
from hermesd.features.undo import nodes
from hermesd.features.undo.plans import Plan
from hermesd.workspace.landing import Landed
from hermesd.workspace.proposal import Proposal, describe_change, logged_diffs

_MAX_NAMED = 20
_MAX_DIFFS = 200
_MAX_CAVEATS = 8
_TAKE = Option("allow", "Undo these too", "allow_once")
_LEAVE = Option("reject", "Leave these", "reject_once")


def names(turn: Turn, paths: Iterable[Path]) -> str:
    return listed((shown(turn.cwd, path) for path in paths), _MAX_NAMED)


def caveats_of(entries: Iterable[Edited]) -> list[str]:
    """What these entries say that undo does not cover."""
    found = list(dict.fromkeys(entry.caveat for entry in entries if entry.caveat))
    return found[:_MAX_CAVEATS] + ["More commands changed what undo does not cover."] * bool(found[_MAX_CAVEATS:])


async def refuse_if_unsafe(turn: Turn, plan: Plan) -> None:
    if plan.faults:
        raise HermesError(f"Nothing was changed. {plan.faults[0]}")
    if plan.conflicts:
        first = plan.conflicts[0]
        since = fenced(clip(await to_thread.run_sync(describe_change, first.base, first.result), 4000), "diff")
        raise HermesError(
            f"Nothing was changed, because of a conflict: {names(turn, (x.path for x in plan.conflicts))} changed in "
            f"the same place since. Take that change back, or ask for the edit to be reverted.\n{since}"
        )


async def doubtful_to_leave(turn: Turn, plan: Plan) -> list[Path]:
    """Ask about the changes that may be somebody else's. Returns the paths that are to stay as they are."""
    if not plan.uncertain:
        return []
    view, call_id = CallView("Undo changes that may not be the agent's", "edit"), f"doubt-{len(turn.history.entries)}"
    doubted = set(plan.uncertain)
    diffs = await to_thread.run_sync(logged_diffs, [x for x in plan.changes if x.path in doubted][:_MAX_DIFFS])
    note = (
        f"These changed while a command ran that does not name them: {names(turn, sorted(doubted))}. "
        "You or another session may have changed them."
    )
    take = False
    turn.publish(CallStarted(call_id, view))
    try:
        reply = await turn.ask(Permission(call_id, view, (_TAKE, _LEAVE), diffs, notes=(note,), advisory=True))
        take = reply.choice == _TAKE.id
    finally:
        turn.publish(CallEnded(call_id, take, "" if take else "Left as they are.", view))
    return [] if take else plan.uncertain


async def restore(turn: Turn, plan: Plan, entry: Edited) -> list[Landed]:
    """Write the plan, and log it as `entry`. What could not be restored is added to the plan's `lost`."""
    view, call_id = CallView(entry.action.capitalize(), "edit"), f"{entry.action}-{len(turn.history.entries)}"
    ended = CallEnded(call_id, False, "Nothing was changed.", view)
    turn.publish(CallStarted(call_id, view))
    try:
        await _confirm_protected(turn, plan, call_id, view)
        landed = await _write(turn, plan, entry)
        changes = [item.change for item in landed]
        tell_servers(turn, changes)
        ended = CallEnded(call_id, True, "", view, diffs=await to_thread.run_sync(logged_diffs, changes[:_MAX_DIFFS]))
    finally:
        turn.publish(ended)
    return landed


def changed_paths(plan: Plan) -> list[Path]:
    """Folders are named only where nothing else changes."""
    paths = [x.path for x in (*plan.changes, *plan.blocked) if x.path not in plan.set_aside]
    paths += [Path(x.path) for x in plan.nodes if not isinstance(x.before or x.after, Folder)]
    return sorted({*(paths or (Path(x.path) for x in plan.nodes))} - {*plan.lost})


def remarks(turn: Turn, plan: Plan, state: str, landed: Sequence[Landed] = ()) -> list[str]:
    """A sentence for each way in which the plan did not simply change the files. `state` is what it made the edits."""
    in_buffers = [item.after.path for item in landed if item.after.unsaved]
    only_buffers = [item.before.path for item in landed if item.before.saved is None and item.written is None]
    rows = {
        f"The edits were already {state} in": plan.already,
        f"They are {state} only in the editor's buffer, and not on disk until you save": [*plan.unsaved, *in_buffers],
        "Could not be restored": plan.lost,
        "Not deleted, since each may be the only copy of something": plan.kept,
        "What the command had moved over a file is now in": plan.set_aside,
        "Left as they are, as you chose": plan.left,
        "Never saved, so close their buffers without saving": only_buffers,
    }
    return [f"{text}: {names(turn, paths)}." for text, paths in rows.items() if paths]


async def _confirm_protected(turn: Turn, plan: Plan, call_id: str, view: CallView) -> None:
    """A log can be imported, so what it says was edited is no licence to write just anywhere."""
    # A link itself is changed, and not what it leads to.
    paths = [x.path for x in plan.changes] + [x.path.parent for x in plan.blocked]
    paths += [Path(x.path).parent if isinstance(x.before, Symlink) else Path(x.path) for x in plan.nodes]
    found = await to_thread.run_sync(lambda: {path: turn.territory.protection(path) for path in paths})
    if (reasons := [f"{path}: {why}." for path, why in found.items() if why]) and turn.mode != "auto":
        diffs = await to_thread.run_sync(logged_diffs, [x for x in plan.changes if found[x.path]][:_MAX_DIFFS])
        request = Permission(call_id, view, (ALLOW, REJECT), diffs, notes=tuple(reasons[:_MAX_NAMED]))
        if (await turn.ask(request)).choice != ALLOW.id:
            raise HermesError("Nothing was changed.")


async def _write(turn: Turn, plan: Plan, entry: Edited) -> list[Landed]:
    # Where there are two landings, only the second counts as the undo, so that one which is cut short can be repeated.
    first = structs.replace(entry, action="rewind") if plan.blocked else entry
    landed = await turn.lander.land(Proposal(plan.changes), first)
    with anyio.CancelScope(shield=True):
        for node in plan.nodes:
            turn.files.shared.recorder.note_node(node.path)
        failed = await to_thread.run_sync(nodes.remove, plan.nodes)
        if plan.blocked:
            landed += await turn.lander.land(Proposal(plan.blocked), entry)
        failed += await to_thread.run_sync(nodes.create, plan.nodes)
    plan.lost += map(Path, failed)
    return landed
