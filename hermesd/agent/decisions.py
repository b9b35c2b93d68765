"""Makes a log entry of what the user refused or said in answer to a request."""

from pathlib import Path

from hermesd.core.entries import Decided
from hermesd.core.frontend import Permission, Question, Reply
from hermesd.core.text import clip
from hermesd.policy.paths import leads_to_secret
from hermesd.workspace import diffing


def decision(request: Permission | Question, reply: Reply) -> Decided | None:
    """Makes the entry for an answer. A plain yes, or no answer at all, gets none."""
    if isinstance(request, Question):
        said = f"{reply.choice or ''} {reply.feedback}".strip()
        return Decided(f"Asked: {request.text}", words=said) if said else None
    chosen = next((option for option in request.options if option.id == reply.choice), None)
    if chosen is None or request.advisory or reply.unattended:
        return None
    rejected = chosen.kind.startswith("reject")
    taken = () if rejected else reply.accepted_hunks
    hunks = [hunk for hunk in request.hunks if taken is not None and hunk.id not in taken]
    refused = "".join(
        f"{hunk.path}\n{clip(diffing.unified(clip(hunk.old_text, 600), clip(hunk.new_text, 600)), 1000)}"
        for hunk in hunks[:5]
    )
    if hunks and any(leads_to_secret(Path(hunk.path)) for hunk in request.hunks):
        refused = "\n".join(dict.fromkeys(hunk.path for hunk in hunks[:5]))
    refused = refused or (clip(request.view.command or request.view.title, 1000) if rejected else "")
    return Decided(request.view.title, refused, reply.feedback) if refused or reply.feedback else None
