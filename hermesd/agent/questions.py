"""Keeps a waiting question in the log, with the user's decisions so far, so that it outlives the daemon."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from hermesd.agent.history import History
from hermesd.agent.session import Session
from hermesd.agent.tool import Call
from hermesd.core.entries import Drafted, HunkChoice, Resolved, Waited
from hermesd.core.errors import InvalidInput, NotFound
from hermesd.core.extensions import Draft, Hunk, HunkDecision
from hermesd.store.edits import digest

MAX_DRAFT_CHARS = 100_000


@contextlib.asynccontextmanager
async def waiting(call: Call) -> AsyncIterator[None]:
    """Marks a call as waiting for the user. It must have done nothing yet, since after a restart it runs again.

    Calls that a script or a subagent makes are not marked, because the call that they belong to has started.
    """
    turn = call.turn
    if durable := turn.session.root is turn.session and call.id in turn.history.calls.open:
        await turn.commit(Waited(call.id, call.held, turn.began_at, call.limit_chars))
    yield
    if durable:
        await turn.commit(Resolved(call.id))


def was_asked(call: Call) -> bool:
    """Whether the user had this call before them when the daemon stopped. No mode or grant then answers for them."""
    return (waited := call.turn.history.calls.waiting) is not None and waited.call_id == call.id


def logged_draft(history: History, call_id: str, hunks: Sequence[Hunk] = ()) -> Draft | None:
    """Returns the decisions that still apply. A hunk that is no longer the same is undecided again."""
    if (drafted := history.calls.drafted) is None or drafted.call_id != call_id:
        return None
    choices = ((name, drafted.hunks.get(key)) for name, key in _keys(hunks).items())
    return Draft({name: HunkDecision(x.accepted, x.reason) for name, x in choices if x}, drafted.feedback)


async def log_draft(
    session: Session, call_id: str, hunks: Sequence[Hunk], draft: Draft, *, by_hunk: bool = False
) -> None:
    if (waited := session.history.calls.waiting) and waited.call_id == call_id:
        keys = _keys(hunks) if draft.hunks else {}
        choices = {keys[name]: HunkChoice(x.accepted, x.reason) for name, x in draft.hunks.items()}
        if (entry := Drafted(call_id, choices, draft.feedback, by_hunk)) != session.history.calls.drafted:
            await session.commit(entry)


async def save_draft(session: Session, call_id: str, draft: Draft) -> None:
    """Takes a client's draft for a waiting request. Whoever is asked next gets it."""
    if (request := session.subscribers.permission(call_id)) is None:
        raise NotFound(f"No request is waiting for the call {call_id[:80]}.")
    if unknown := draft.hunks.keys() - {hunk.id for hunk in request.hunks}:
        raise InvalidInput(f"That request has no hunk {min(unknown)[:80]!r}.")
    if len(draft.feedback) + sum(len(x.reason) for x in draft.hunks.values()) > MAX_DRAFT_CHARS:
        raise InvalidInput(f"A draft's reasons may have at most {MAX_DRAFT_CHARS:,} characters together.")
    session.subscribers.set_draft(call_id, draft)
    if not request.part_of_edit:
        await log_draft(session, call_id, request.hunks, draft)


def _keys(hunks: Sequence[Hunk]) -> dict[str, str]:
    """Names each hunk by its content, since its id and its line may differ when the proposal is made again."""
    names = [digest("\0".join((hunk.path, hunk.old_text, hunk.new_text)).encode())[:16] for hunk in hunks]
    totals, so_far, keys = Counter(names), Counter[str](), {}
    for hunk, name in zip(hunks, names, strict=True):
        so_far[name] += 1
        keys[hunk.id] = f"{name} {so_far[name]}/{totals[name]}"  # Twins keep their decisions only if all are there.
    return keys
