"""Makes a conversation fit: first by cutting old tool output, then by summarising its middle."""

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct, structs

from hermesd.agent.context import Meter, Placed, placed
from hermesd.agent.history import History
from hermesd.core.entries import Answered, CallEnded, Compacted, Message, Prompted
from hermesd.core.text import clip, one_line

THRESHOLD = 0.75
# Trimming is enough only if it frees real room; else every step would rewrite the cached prefix.
_GOAL = 0.55
_TAIL_SHARE = 0.25
_HEAD_SHARE = 0.05
_SUMMARY_SHARE = 0.2
_MAX_SUMMARY_TOKENS = 12_000
_MIN_SUMMARY_TOKENS = 100
_PLAN_HEADING = "\n\nOpen items of the task list:\n"


class Job(Struct, frozen=True):
    history: History
    meter: Meter
    window: int
    # From the last summary, the messages to add to it and a limit in tokens. None means that it failed.
    summarise: Callable[[str, Sequence[Message], int], Awaitable[str | None]]
    requested: bool = False  # by the user, who wants a summary even where trimming would do


# Returns the entry to append, or None if nothing can be gained.
Compactor = Callable[[Job], Awaitable[Compacted | None]]


async def trim_then_summarise(job: Job) -> Compacted | None:
    history, current = job.history, job.history.compaction
    messages = placed(history, current)
    before = job.meter.request(message for _, message in messages)
    room = max(job.window - job.meter.request(()), 0)
    budget = _TAIL_SHARE * min(room, before - job.meter.request(()) if job.requested else room)
    tail = _tail_start(job, messages, budget, room)
    plan = structs.replace(current, trim_before=max(tail, current.trim_before))
    if job.requested or _size(job, plan) > _GOAL * job.window:
        plan = await _summarised(job, plan, messages, tail, room)
    return plan if plan != current and _size(job, plan) < before else None


def _size(job: Job, plan: Compacted) -> int:
    return job.meter.request(message for _, message in placed(job.history, plan))


def _tail_start(job: Job, messages: list[Placed], budget: float, room: int) -> int:
    """The position from which all is kept. It never falls between a call and its result."""
    start, size = len(job.history.entries), 0
    for position, message in reversed(messages):
        size += job.meter.of([message])
        if position < job.history.compaction.keep_from:
            break
        if isinstance(job.history.entries[position], Prompted | Answered) and not isinstance(message, CallEnded):
            # The last step is kept even if it is over the budget, as long as there is room for it.
            if size > (_GOAL * room if start == len(job.history.entries) else budget):
                break
            start = position
    return start


async def _summarised(job: Job, plan: Compacted, messages: list[Placed], tail: int, room: int) -> Compacted:
    prompts = job.history.prompts()
    head = [position for position, entry in prompts[:1] if job.meter.of([entry]) <= _HEAD_SHARE * room]
    pinned = tuple(sorted({p for p in (*head, *(position for position, _ in prompts[-1:])) if p < tail}))
    middle = [message for position, message in messages if 0 <= position < tail and position not in pinned]
    if not middle:
        return plan
    earlier = plan.summary.partition(_PLAN_HEADING)[0].strip()
    replaced = job.meter.of(middle) + len(earlier) // 4
    # An update never has to be shorter than the summary that it builds on.
    limit = int(
        min(max(_SUMMARY_SHARE * replaced, len(earlier) // 4, _MIN_SUMMARY_TOKENS), _MAX_SUMMARY_TOKENS, 0.15 * room)
    )
    summary = await job.summarise(earlier, middle, limit) or _outline(earlier, middle, limit)
    summary = clip(summary, max(4 * limit - 60, 200))
    if open_todos := [todo for todo in job.history.todos if todo.status in ("pending", "in_progress")]:
        summary += _PLAN_HEADING + clip("\n".join(map(str, open_todos)), 2000)
    return Compacted(summary, tail, plan.trim_before, pinned)


def _outline(earlier: str, middle: Sequence[Message], limit: int) -> str:
    """A summary that needs no model. What the user said comes first, since it cannot be looked up again."""
    asked = [f"- {one_line(m.text, 400)}" for m in middle if isinstance(m, Prompted) and not m.text.startswith("<note")]
    done = [f"- {m.view.title}{'' if m.ok else ' (failed)'}" for m in middle if isinstance(m, CallEnded)]
    said = [one_line(m.text, 600) for m in middle if isinstance(m, Answered) and m.text][-1:]
    sections = {"Before that": [earlier], "The user said": asked, "Calls made": done, "Your last remark": said}
    shares = (1.2, 1.4, 0.7, 0.4)
    bodies = (
        clip("\n".join(rows), max(int(share * limit), 60))
        for rows, share in zip(sections.values(), shares, strict=True)
    )
    return "\n\n".join(f"{title}:\n{body}" for title, body in zip(sections, bodies, strict=True) if body)
