"""What it means when a buffer differs from the disk: the user has typed, the buffer lags, or both."""

import re
from pathlib import Path

from hermesd.core.errors import HermesError
from hermesd.workspace import diffing, merging
from hermesd.workspace.content import Content
from hermesd.workspace.lines import to_lf

MARK = "\ufeff"

_NOT_ASCII = re.compile(r"[^\0-\x7f]+")


def plain(buffer: str) -> str:
    return to_lf(buffer.removeprefix(MARK))


def same(buffer: str, text: str, encoding: str = "utf-8") -> bool:
    """Whether a buffer shows this text. Both are `plain`. Vim shows a final newline even if the file has none."""
    if buffer == text or (len(buffer) == len(text) + 1 and not text.endswith("\n") and buffer == text + "\n"):
        return True
    # An editor that guesses another encoding than we do shows other characters, which is no typing.
    guessed = encoding not in ("utf-8", "utf-16-le", "utf-16-be")
    return guessed and same(_NOT_ASCII.sub("?", buffer), _NOT_ASCII.sub("?", text))


def reconcile(
    path: Path, saved: Content | None, buffer: str, agreed: str | None, held: frozenset[int]
) -> tuple[Content | None, str, str | None]:
    """What the user sees, the text that the two now count as having agreed on, and why no edit is safe, if none is.

    `held` has the hashes of the texts that the buffer has had since `agreed`.
    """
    text, on_disk, clash = plain(buffer), to_lf(saved.text or "") if saved else "", None
    encoding = saved.encoding if saved else "utf-8"
    if saved and same(text, on_disk, encoding):
        return saved, on_disk, None
    if agreed is None or hash(on_disk) in held:
        agreed = on_disk
    if same(text, agreed, encoding):
        return saved, agreed, None
    try:
        text = merging.merge(agreed, text, on_disk)
    except merging.Conflict:
        clash = (
            f"{path} has changed both on disk and, unsaved, in the editor, in the same place. "
            "Ask the user to save or reload it."
        )
    try:
        content = saved.with_text(diffing.with_endings_of(saved.text or "", text)) if saved else Content.new(text)
    except HermesError:
        return Content.new(text), agreed, f"{path} cannot be saved in its encoding. Ask the user to save it."
    return content, agreed, clash
