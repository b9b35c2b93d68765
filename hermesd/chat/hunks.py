"""Goes through an edit hunk by hunk, starting from whatever the user has decided about it before."""

import io

from msgspec import structs

from hermesd.client.dialogs import BY_HUNK, PermissionDialog
from hermesd.core.entries import Diff
from hermesd.core.extensions import Draft, Hunk, HunkDecision
from hermesd.core.frontend import Option, Permission, Reply

_ACCEPT = Option("allow", "Accept this hunk", "allow_once")
_REJECT = Option("reject", "Reject this hunk", "reject_once")
_AGAIN = Option(BY_HUNK, "Start again from the first hunk", "allow_once")


class HunkReview:
    def __init__(self, request: Permission, draft: Draft) -> None:
        self.draft = draft
        self._request = request

    @property
    def reply(self) -> Reply | None:
        """The answer to the whole request, once every hunk is decided."""
        decided = self.draft.hunks
        if any(hunk.id not in decided for hunk in self._request.hunks):
            return None
        accepted = frozenset(name for name, x in decided.items() if x.accepted)
        reasons = {name: x.reason for name, x in decided.items() if x.reason}
        return Reply((_ACCEPT if accepted else _REJECT).id, accepted, self.draft.feedback, reasons=reasons)

    def summary(self) -> str:
        decided = ((n, self.draft.hunks.get(hunk.id)) for n, hunk in enumerate(self._request.hunks, 1))
        rows = [f"Hunk {n} is {'accepted' if x.accepted else 'rejected'}. {x.reason}".strip() for n, x in decided if x]
        return "\n".join(["Your earlier decisions are back:", *rows, self.draft.feedback]).strip()

    def dialog(self) -> PermissionDialog:
        request, hunk = self._request, self._current()
        title = f"{request.view.title} (hunk {request.hunks.index(hunk) + 1} of {len(request.hunks)})"
        options = _ACCEPT, _REJECT, *[_AGAIN] * bool(self.draft.hunks)
        view, whole = structs.replace(request.view, title=title), self._in_its_file(hunk)
        diff, hunks = (whole, (hunk,)) if whole else (Diff(hunk.path, hunk.old_text, hunk.new_text), ())
        # Only the notes say that a file is renamed or deleted.
        return PermissionDialog(Permission(request.call_id, view, options, (diff,), hunks, request.notes))

    def decide(self, reply: Reply) -> None:
        decision = {self._current().id: HunkDecision(reply.choice == _ACCEPT.id, reply.feedback)}
        self.draft = Draft({} if reply.choice == BY_HUNK else self.draft.hunks | decision, self.draft.feedback)

    def _current(self) -> Hunk:
        """The first undecided hunk. If an editor has decided all but not answered, the last is asked again."""
        return next((x for x in self._request.hunks if x.id not in self.draft.hunks), self._request.hunks[-1])

    def _in_its_file(self, hunk: Hunk) -> Diff | None:
        """The file with only this hunk applied, if the request holds its text."""
        for diff in (x for x in self._request.diffs if x.path == hunk.path and x.old_text):
            lines = io.StringIO(diff.old_text, newline=None).readlines()
            before, rest = "".join(lines[: hunk.old_start - 1]), "".join(lines[hunk.old_start - 1 :])
            if len(lines) >= hunk.old_start - 1 and rest.startswith(hunk.old_text):
                return Diff(hunk.path, before + rest, before + hunk.new_text + rest[len(hunk.old_text) :])
        return None
