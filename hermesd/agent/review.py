"""Takes a proposal through checks and approval to its landing, and tells the model exactly what landed."""

from collections.abc import Sequence
from pathlib import Path

import anyio
from msgspec import Struct, structs

from hermesd.agent import approval, checks
from hermesd.agent.approval import ALLOW, REJECT
from hermesd.agent.tool import Call, Outcome, shown
from hermesd.agent.turn import Turn
from hermesd.core.entries import CallView, Location
from hermesd.core.errors import HermesError
from hermesd.core.extensions import Hunk
from hermesd.core.frontend import CallAllowed, Option, Permission
from hermesd.core.tasks import offload
from hermesd.core.text import clip, count, fenced, one_line
from hermesd.policy.gate import Edits, Verdict
from hermesd.policy.paths import leads_to_secret
from hermesd.workspace.content import Content, size_of
from hermesd.workspace.landing import Landed
from hermesd.workspace.lines import split
from hermesd.workspace.matching import Mismatch
from hermesd.workspace.proposal import Proposal, describe_change, logged_diffs, shown_diffs

_BY_HUNK = Option("review-hunks", "Review hunk by hunk", "allow_once")
_MAX_LISTED_HUNKS = 40


class _Decision(Struct, frozen=True):
    accepted: frozenset[str]
    feedback: str = ""
    reasons: dict[str, str] = {}  # by hunk


async def review(turn: Turn, call: Call, view: CallView, proposal: Proposal) -> Outcome:
    if not proposal.changes:
        return Outcome("Nothing to change: the file already has this content. Line endings always stay as they are.")
    paths = tuple(step.path for step in proposal.steps)
    effect = structs.replace(call.effect, paths=paths) if isinstance(call.effect, Edits) else Edits(paths)
    notes = await checks.check(turn, proposal)
    hunks = await offload(proposal.size_bytes, lambda: proposal.hunks)
    decision, mode = _Decision(frozenset(hunk.id for hunk in hunks)), turn.mode
    if (verdict := await approval.judge(turn, effect)).action == "ask":
        queued = turn.asking.locked()
        async with turn.asking:
            if queued:  # The answer to the request before this one may have covered it.
                verdict = await approval.judge(turn, effect)
            if verdict.action == "ask":
                decision = await _decide(turn, call.id, view, proposal, verdict, notes)
        if turn.mode != mode:
            await approval.judge(turn, effect)  # It may be plan mode now.
    taken = [hunk for hunk in hunks if hunk.id in decision.accepted]
    lines = _verdicts(turn, hunks, decision) if len(taken) < len(hunks) or decision.reasons else []
    if not taken:
        text = "\n".join(["The user rejected this edit. Nothing was written.", *lines, *notes])
        return Outcome(text + approval.remark(decision.feedback), ok=False, rejected=True)
    if len(taken) < len(hunks):
        proposal = await offload(proposal.size_bytes, proposal.only, decision.accepted)
        notes = await checks.check(turn, proposal)
        lines.insert(0, f"The user accepted only {len(taken)} of {len(hunks)} hunks; the rest were not written.")
    turn.publish(CallAllowed(call.id))
    try:
        landed = await turn.lander.land(proposal, turn.edited())
    except Mismatch:
        if any(map(leads_to_secret, paths)):
            raise HermesError("Nothing was written: a file was changed in the same place meanwhile.") from None
        raise
    with anyio.CancelScope(shield=True):
        checks.tell_servers(turn, [item.change for item in landed])
        size = proposal.size_bytes + sum(size_of(item.after.content) for item in landed) // 2
        outcome = await offload(size, _outcome, turn, landed, [*proposal.remarks, *lines, *notes], decision.feedback)
        call.interrupted = outcome
    return outcome


async def _decide(
    turn: Turn, call_id: str, view: CallView, proposal: Proposal, verdict: Verdict, notes: Sequence[str]
) -> _Decision:
    hunks = proposal.hunks
    everything = frozenset(hunk.id for hunk in hunks)
    options = (ALLOW, *([_BY_HUNK] if len(hunks) > 1 else []), *approval.always(verdict.offer), REJECT)
    notes = (*notes, *filter(None, [verdict.reason]))
    reply = await turn.ask(await _permission(turn, call_id, view, proposal, hunks, options, notes))
    by_hunk = reply.choice == _BY_HUNK.id and _BY_HUNK in options
    if not by_hunk and not await approval.accepted(turn, reply, verdict.offer):
        return _Decision(frozenset(), reply.feedback)
    if reply.accepted_hunks is not None:
        return _Decision(reply.accepted_hunks & everything, reply.feedback)
    if not by_hunk:
        return _Decision(everything, reply.feedback)
    accepted, reasons = set(), {}
    for number, hunk in enumerate(hunks, 1):
        titled = structs.replace(view, title=f"{view.title} (hunk {number} of {len(hunks)})")
        alone = await offload(proposal.size_bytes, proposal.only, {hunk.id})
        answer = await turn.ask(await _permission(turn, call_id, titled, alone, (hunk,), (ALLOW, REJECT), ()))
        if answer.choice == ALLOW.id and (answer.accepted_hunks is None or hunk.id in answer.accepted_hunks):
            accepted.add(hunk.id)
        if answer.feedback:
            reasons[hunk.id] = answer.feedback
    return _Decision(frozenset(accepted), reply.feedback, reasons)


async def _permission(
    turn: Turn,
    call_id: str,
    view: CallView,
    proposal: Proposal,
    hunks: tuple[Hunk, ...],
    options: tuple[Option, ...],
    notes: Sequence[str],
) -> Permission:
    diffs, complete = await offload(proposal.size_bytes, shown_diffs, proposal.changes)
    # A diff cannot show these.
    moves = [
        f"Renames {shown(turn.cwd, c.origin.path)} to {shown(turn.cwd, c.path)}." for c in proposal.changes if c.origin
    ]
    moves += [f"Deletes {shown(turn.cwd, change.path)}." for change in proposal.changes if change.result is None]
    moves += [] if complete else ["This edit is too large to show in full. Allowing it writes all of it."]
    first_lines = {hunk.path: hunk.old_start for hunk in reversed(hunks)}
    located = structs.replace(view, locations=tuple(Location(*place) for place in reversed(first_lines.items())))
    return Permission(call_id, located, options, diffs, hunks, (*notes, *moves))


def _verdicts(turn: Turn, hunks: Sequence[Hunk], decision: _Decision) -> list[str]:
    if not decision.accepted and not decision.reasons:
        return []
    lines = []
    for hunk in sorted(hunks, key=lambda hunk: hunk.id in decision.accepted)[:_MAX_LISTED_HUNKS]:
        what = f"`{one_line(hunk.old_text, 60)}` to `{one_line(hunk.new_text, 60)}`"
        what = "a secrets file" if leads_to_secret(Path(hunk.path)) else what
        why = f". The user says: {decision.reasons[hunk.id]}" if hunk.id in decision.reasons else ""
        state = "Accepted" if hunk.id in decision.accepted else "Rejected"
        lines.append(f"- {state}: {hunk.path.removeprefix(f'{turn.cwd}/')} line {hunk.old_start}, {what}{why}")
    if len(hunks) > _MAX_LISTED_HUNKS:
        lines.append(f"- and {len(hunks) - _MAX_LISTED_HUNKS} more: read the files to see what landed")
    return lines


def _outcome(turn: Turn, landed: list[Landed], remarks: list[str], feedback: str) -> Outcome:
    lines: list[str] = []
    seen: dict[str, str] = {}
    for item in landed:
        name, change = shown(turn.cwd, item.before.path), item.change
        if change.result is None or change.base is None:
            size = count(len(split(change.result.text or "")), "line") if change.result else ""
            lines.append(f"Created {name} ({size})." if change.result else f"Deleted {name}.")
        else:
            lines.append(f"Edited {name}.")
        if item.written != item.approved.result:
            lines.append(
                f"Changes made to it meanwhile were kept:\n{_diff(change.path, item.approved.result, item.written)}"
            )
        if item.after.content != item.written:
            lines.append(
                "It reads back differently, as if formatted on save:\n"
                + _diff(change.path, item.written, item.after.content)
            )
        if item.after.unsaved:
            lines.append(
                f"This edit is in the editor's buffer and not saved: {name} on disk is behind, so tests and commands "
                "will not see it until the user saves."
            )
        seen |= turn.session.seen.note_edit(item.approved)
    text = "\n".join([*lines, *remarks]) + approval.remark(feedback)
    return Outcome(text, diffs=logged_diffs([item.change for item in landed]), seen=seen)


def _diff(path: Path, before: Content | None, after: Content | None) -> str:
    if leads_to_secret(path):
        return "(Not shown, since it may hold secrets.)"
    return fenced(clip(describe_change(before, after), 2000), "diff")
