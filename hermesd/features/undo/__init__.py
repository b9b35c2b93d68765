"""Taking changes back, turn by turn, around whatever the user has done since."""

from collections.abc import Collection, Mapping

from anyio import to_thread
from msgspec import structs

from hermesd.agent import Command, Feature, Turn, shown
from hermesd.core.entries import Edited, FileMode, Node, Noted, Rewound, Symlink
from hermesd.core.errors import HermesError
from hermesd.core.text import clip, fenced, one_line
from hermesd.features.undo import plans, restore, review
from hermesd.features.undo.plans import current_stacks, stacks_at
from hermesd.features.undo.restore import caveats_of, changed_paths, names, remarks
from hermesd.workspace import diffing
from hermesd.workspace.proposal import Change

_MAX_DIFF_CHARS = 200_000
_MAX_FAULTS = 8


async def undo(turn: Turn, argument: str) -> str:
    if argument:
        return "`/undo` takes back one turn at a time, and has no argument. `/rewind` goes further."
    stacks = current_stacks(turn.history)
    for changes in reversed(stacks.done):
        entries, entry = changes.entries.values(), structs.replace(turn.edited(), action="undo", turn=changes.turn)
        plan = await plans.plan(turn, entries)
        elsewhere = _on_another_branch(turn, plan, entries)
        if changes.skipped and (elsewhere or plan.is_empty or plan.conflicts or plan.faults):
            continue
        caveats = caveats_of([*entries, *(x for position, x in stacks.caveats.items() if position >= changes.turn)])
        plan = plan if elsewhere else await _checked(turn, plan, entries)
        if elsewhere or plan.is_empty:
            # They stay on the stack, since they may come back: from a stash, or with a branch.
            await turn.commit(structs.replace(entry, action="skip"))
            why = [elsewhere] if elsewhere else remarks(turn, plan, "undone")
            why = why or ["You have already reverted that turn's edits."] * changes.reverted
            return " ".join(["Nothing was changed.", *why, *caveats, "Another `/undo` goes on to the turn before."])
        landed = await restore.restore(turn, plan, entry)
        changed, notes = names(turn, changed_paths(plan)), [*remarks(turn, plan, "undone", landed), *caveats]
        told = f"The user undid your last edits to: {changed}. Do not make them again unless asked."
        await turn.commit(Noted(" ".join([told, *notes])))
        verb = "Partly undid" if plan.lost or plan.kept or plan.left else "Undid"
        return " ".join([f"{verb} the edits to {changed}.", *notes, "`/redo` brings them back."])
    return " ".join(["There is nothing to undo.", *caveats_of(stacks.caveats.values())])


async def redo(turn: Turn, _: str) -> str:
    if not (undone := current_stacks(turn.history).undone):
        return "There is nothing to redo."
    plan = await plans.plan(turn, (), undone[-1].entries.values())
    await restore.refuse_if_unsafe(turn, plan)
    landed = await restore.restore(turn, plan, structs.replace(turn.edited(), action="redo"))
    changed, notes = changed_paths(plan), remarks(turn, plan, "back", landed)
    if restored := [*changed, *plan.already]:
        await turn.commit(Noted(f"The user restored the edits that they had undone, to: {names(turn, restored)}."))
    return " ".join([f"Restored the edits to {names(turn, changed)}." if changed else "Nothing was changed.", *notes])


async def rewind(turn: Turn, argument: str) -> str:
    prompts = turn.history.prompts()
    if not prompts:
        return "There is no prompt to go back to."
    if not (argument.isdecimal() and len(argument) < 10 and 1 <= int(argument) <= len(prompts)):
        rows = [f"{number}. {one_line(entry.text, 100)}" for number, (_, entry) in enumerate(prompts, 1)]
        return "\n".join(
            ["`/rewind NUMBER` goes back to just before a prompt, files and conversation both:\n", *rows[-50:]]
        )
    position, prompt = prompts[int(argument) - 1]
    back, again, caveats = _since(turn, position)
    plan = await plans.plan(turn, back, again)
    if elsewhere := _on_another_branch(turn, plan, back):
        raise HermesError(f"Nothing was changed. {elsewhere}")
    plan = await _checked(turn, plan, back, again)
    lines, landed = [f"Went back to before prompt {argument}."], []
    if not plan.is_empty:
        landed = await restore.restore(turn, plan, structs.replace(turn.edited(), action="rewind"))
        lines.append(f"Restored {names(turn, changed_paths(plan))}.")
    notes = [*remarks(turn, plan, "undone", landed), *caveats]
    await turn.commit(Rewound(position))
    if plan.lost or plan.kept or plan.left or caveats:
        await turn.commit(Noted(" ".join(["The user went back to this point, but not every file did.", *notes])))
    return " ".join([*lines, *notes, f"The model has forgotten it and all after it:\n{fenced(prompt.text)}"])


async def diff(turn: Turn, _: str) -> str:
    standing = current_stacks(turn.history).standing.values()
    plan = await plans.plan(turn, standing, careful=False)
    rows = [await to_thread.run_sync(_unified, shown(turn.cwd, x.path), x) for x in (*plan.changes, *plan.blocked)]
    rows += [
        f"{node.path.removeprefix(f'{turn.cwd}/')}: {_described(node.after)} -> {_described(node.before)}\n"
        for node in plan.nodes
        if isinstance(node.before or node.after, Symlink | FileMode)
    ]
    lines = [fenced(clip("".join(rows), _MAX_DIFF_CHARS), "diff")] if rows else []
    lines += [f"Also changed, but not recorded: {names(turn, plan.lost)}."] if plan.lost else []
    return "\n".join([*lines, *plan.faults[:_MAX_FAULTS]]) or "This session has changed no file."


async def _checked(
    turn: Turn, plan: plans.Plan, back: Collection[Edited], again: Collection[Edited] = ()
) -> plans.Plan:
    """The plan without what the user wants left. Raises if it has a conflict."""
    if left := await restore.doubtful_to_leave(turn, plan):
        plan = await plans.plan(turn, back, again, left)
    await restore.refuse_if_unsafe(turn, plan)
    return plan


def _since(turn: Turn, position: int) -> tuple[list[Edited], list[Edited], list[str]]:
    """The changes made since a position, those undone since, and what undo does not cover."""
    (place, places), (place_then, places_then) = stacks_at(turn.history), stacks_at(turn.history, position)
    if place != place_then:
        where = f"in the worktree {place_then}" if place_then else f"in {turn.session.folder}"
        how = f"`/worktree enter {place_then}`" if place_then else "`/worktree leave`"
        raise HermesError(f"Nothing was changed. That prompt was {where}. Go there first, with {how}.")
    if place and places[None].standing != places_then[None].standing:
        raise HermesError(
            f"Nothing was changed. Since that prompt, the session has also changed {turn.session.folder}."
        )
    now, then = places[place].standing, places_then[place].standing
    back = [x for n, x in now.items() if n not in then]
    again = [_reverted_since(then, now), *(x for n, x in then.items() if n not in now)]
    return back, again, caveats_of([*back, *(x for n, x in places[place].caveats.items() if n > position)])


def _reverted_since(then: Mapping[int, Edited], now: Mapping[int, Edited]) -> Edited:
    """An edit that brings back the hunks that were reverted between two times."""
    pairs = (pair for n in then if n in now for pair in zip(then[n].files, now[n].files, strict=True))
    last = {was.path: structs.replace(was, before=amended.after) for was, amended in pairs}
    return Edited(tuple(last.values()))


def _on_another_branch(turn: Turn, plan: plans.Plan, entries: Collection[Edited]) -> str | None:
    """Says so if the changes were made on another branch, and have not all come along to this one."""
    branches = [entry.branch for entry in entries if entry.branch not in (None, turn.edited().branch)]
    if branches and (plan.already or plan.conflicts):
        return f"Those edits were made on the branch {branches[-1]}. Switch to it, and they can be undone."
    return None


def _unified(name: str, reversal: Change) -> str:
    """The reversal's result is how the file would be without the session."""
    now, original = reversal.texts
    old, new = f"a/{name}" if reversal.result else "/dev/null", f"b/{name}" if reversal.base else "/dev/null"
    body = diffing.unified(original, now or "") or "(empty, or changed only in line endings, encoding or binary data)\n"
    return f"--- {old}\n+++ {new}\n{body}"


def _described(node: Node | None) -> str:
    if node is None:
        return "no link"
    return f"link to {node.target}" if isinstance(node, Symlink) else f"mode {node.mode:o}"


class Undo(Feature):
    operations = review.OPERATIONS
    commands = (
        Command("undo", "Take back the last turn's edits", undo),
        Command("redo", "Restore what /undo took back", redo),
        Command("rewind", "Go back to an earlier prompt, files and conversation both", rewind, "number"),
        Command("diff", "Show everything that this session changed", diff),
    )
