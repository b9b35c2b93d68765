"""Pending hunks, shown in place as diagnostics and code lenses until each is accepted or rejected."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

from lsprotocol import types
from msgspec import Struct

from hermesd.core.extensions import Hunk
from hermesd.core.frontend import Permission, Reply
from hermesd.core.pause import Pause
from hermesd.core.text import clip, count
from hermesd.frontends.lsp.buffers import Document, OpenBuffers
from hermesd.frontends.lsp.connection import LspConnection
from hermesd.languages.positions import path_of, units
from hermesd.workspace import diffing
from hermesd.workspace.lines import split, to_lf

SOURCE = "hermesd"  # of our diagnostics
ACCEPT, REJECT = "hermesd.accept", "hermesd.reject"


class _Review(Struct):
    request: Permission
    waiting: dict[str, Hunk]
    done: asyncio.Event
    accepted: set[str] = set()
    reasons: list[str] = []
    pause: Pause | None = None  # from when its lenses appear, perhaps under the pointer


class PendingHunks:
    def __init__(self, connection: LspConnection, buffers: OpenBuffers, refresh_lenses: Callable[[], None]) -> None:
        self._connection = connection
        self._buffers = buffers
        self._refresh_lenses = refresh_lenses
        self._reviews: dict[int, _Review] = {}
        self._numbers = itertools.count(1)
        self._marked: set[str] = set()

    def can_show(self, request: Permission) -> bool:
        """Says whether every change is within an open file, where it has a place to be shown."""
        in_place = all(diff.old_text is not None and diff.new_text for diff in request.diffs)
        return bool(request.hunks) and in_place and all(self._buffers.document(Path(h.path)) for h in request.hunks)

    async def review(self, request: Permission) -> Reply:
        review = _Review(request, {hunk.id: hunk for hunk in request.hunks}, asyncio.Event())
        self._reviews[number := next(self._numbers)] = review
        try:
            self.show()
            waiting = f"{count(len(request.hunks), 'hunk')} to accept or reject, with a code action."
            self._connection.show("\n".join([waiting, request.view.title, *request.notes]))
            await review.done.wait()
        finally:
            del self._reviews[number]
            self.show()
        return Reply("allow" if review.accepted else "reject", frozenset(review.accepted), " ".join(review.reasons))

    def decide(self, accept: bool, number: int, hunk_id: str | None = None, reason: str = "") -> None:
        """Accepts or rejects one hunk or, if none is named, all that still wait."""
        if (review := self._reviews.get(number)) is None:
            self._connection.show("That proposal is no longer open.")
            return
        if review.pause and not review.pause.admits_input():
            self._connection.show("That came too soon to be an answer. Wait a moment, then try again.")
            return
        for name in [name for name in review.waiting if hunk_id in (None, name)]:
            del review.waiting[name]
            if accept:
                review.accepted.add(name)
        review.reasons += [reason] if reason else []
        if not review.waiting:
            review.done.set()
        self.show()

    def show(self) -> None:
        if not self._reviews and not self._marked:
            return
        by_uri: dict[str, list[types.Diagnostic]] = {uri: [] for uri in self._marked}
        for _, hunk, document, span in self._placed():
            rows = [f"{sign} {x}" for sign, text in (("-", hunk.old_text), ("+", hunk.new_text)) for x in split(text)]
            message = "Proposed change:\n" + clip("\n".join(row.rstrip("\n") for row in rows), 20_000)
            diagnostic = types.Diagnostic(
                span, message, types.DiagnosticSeverity.Information, code=hunk.id, source=SOURCE
            )
            by_uri.setdefault(document.uri, []).append(diagnostic)
        for uri, diagnostics in by_uri.items():
            self._connection.notify(
                types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, types.PublishDiagnosticsParams(uri, diagnostics)
            )
        self._marked = {uri for uri, diagnostics in by_uri.items() if diagnostics}
        self._refresh_lenses()

    def lenses(self, uri: str) -> list[types.CodeLens]:
        lenses = []
        for review, lens in self._lenses(uri):
            if review.pause is None and self._connection.has_user:
                review.pause = Pause()
                review.pause.restart()
            lenses.append(lens)
        return lenses

    def commands(self, params: types.CodeActionParams) -> list[types.Command]:
        first, last = params.range.start.line, params.range.end.line
        lenses = (lens for _, lens in self._lenses(params.text_document.uri))
        commands = [x.command for x in lenses if x.command and x.range.start.line <= last and first <= x.range.end.line]
        for number, review in self._reviews.items():
            for title, command in (("Accept", ACCEPT), ("Reject", REJECT)):
                commands.append(
                    types.Command(f"{title} all of: {review.request.view.title}", command, arguments=[number])
                )
        return commands

    def _lenses(self, uri: str) -> Iterator[tuple[_Review, types.CodeLens]]:
        wanted = self._buffers.document(path_of(uri))
        for number, hunk, document, span in self._placed():
            for title, name in (("Accept", ACCEPT), ("Reject", REJECT)) if document is wanted else ():
                command = types.Command(f"{title} hunk", name, arguments=[number, hunk.id])
                yield self._reviews[number], types.CodeLens(span, command)

    def _placed(self) -> Iterator[tuple[int, Hunk, Document, types.Range]]:
        """Each waiting hunk where it now is, since the user may have typed above it."""
        for number, review in self._reviews.items():
            for path, hunks in itertools.groupby(review.waiting.values(), lambda hunk: hunk.path):
                if (document := self._buffers.document(Path(path))) is None:
                    continue
                lines = split(to_lf(document.text))
                bases = [diff.old_text or "" for diff in review.request.diffs if diff.path == path]
                # The diff of a very large file holds only excerpts, which are no base to compare with.
                typed = (
                    diffing.splices(split(bases[0]), lines) if len(bases) == 1 and len(document.text) < 900_000 else []
                )
                for hunk in hunks:
                    start = hunk.old_start - 1
                    start += sum(len(added) - (stop - first) for first, stop, added in typed if stop <= start)
                    start = max(min(start, len(lines) - 1), 0)
                    last = max(min(start + max(len(split(hunk.old_text)), 1), len(lines)) - 1, 0)
                    end = types.Position(last, units(lines[last].rstrip("\n"), self._buffers.encoding) if lines else 0)
                    yield number, hunk, document, types.Range(types.Position(start, 0), end)
