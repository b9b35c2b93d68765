"""Refuses edits that no user could want: code swapped for a placeholder, or a read's display pasted back."""

import re
from itertools import pairwise

from hermesd.core.errors import HermesError
from hermesd.workspace.diffing import splices
from hermesd.workspace.lines import split, to_lf

CUT_LINE = "[… this line is cut here:"

_COMMENT = re.compile(r"\s*(?:pass\s+|\.\.\.\s*|\{\s*)?(?:#|//|/\*|\*|--|<!--|;|%|\"\"\"|\(\*|\.\.\.|…|[\[(])")
_THINGS = (
    r"(?:code|file|class(?:es)?|functions?|methods?|implementation|content|module|logic|imports|tests?|lines|"
    r"body|script|config\w*|rows|entries|definitions|handlers|routes|cases|fields|sections?|styles|component)"
)
_ELLIPSIS = r"(?:\.\.\.|…)"
_PLACEHOLDER = re.compile(
    rf"\b(?:rest|remainder|remaining|everything else)\b.{{0,60}}\b(?:unchanged|same|omitted|as before|as is|here)\b"
    rf"|\b(?:rest|remainder) of\b.{{0,20}}\b{_THINGS}\W*$"
    rf"|\b(?:existing|previous|original|unchanged|other|remaining|same)\b.{{0,20}}\b{_THINGS}\b.{{0,20}}"
    rf"(?:{_ELLIPSIS}|\b(?:unchanged|here|omitted|the same|as before)\b)"
    rf"|{_ELLIPSIS}\W*(?:existing|previous|original|unchanged|other|rest|remaining|same|keep)\b"
    rf"|\b{_THINGS}\b.{{0,20}}\b(?:unchanged|omitted|remains? the same)\W*$"
    rf"|\bomitted for brevity\b|\bkeep (?:the )?existing {_THINGS}|^\W*(?:unchanged|same as before|no changes)\W*$",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r" *(\d{1,9})(?:\t|\||→)")


def check(old: str, new: str, *, whole: bool) -> None:
    """`whole` says that the model wrote out the entire file, rather than quoting what it replaces."""
    if CUT_LINE in new and CUT_LINE not in old:
        raise HermesError("The text holds the marker of a line that read_file cut short. Use patch around that line.")
    if not old:
        return
    before, after = split(to_lf(old)), split(to_lf(new))
    changes = splices(before, after)
    if any(_numbers_lines(lines, before) for _, _, lines in changes) and not _is_numbered(before):
        raise HermesError("The new text has the line numbers that read_file shows. Send only the file's own text.")
    if not whole:
        return
    for start, stop, lines in changes:
        # The diff may pair blank lines so that the loss is next to the placeholder rather than under it.
        near = [c for c in changes if c.start <= stop + 2 and c.stop >= start - 2]
        lost = sum(bool(x.strip()) and not _COMMENT.match(x) for c in near for x in before[c.start : c.stop])
        kept = sum(bool(x.strip()) and not _COMMENT.match(x) for c in near for x in c.lines)
        for line in lines:
            if lost > kept and _COMMENT.match(line) and _PLACEHOLDER.search(line[:200].strip()) and line not in before:
                raise HermesError(
                    f"This would replace real code, from line {start + 1}, with the placeholder {line.strip()!r}. "
                    "Write the whole file, or change only part of it with patch."
                )


def _numbers_lines(added: tuple[str, ...], before: list[str]) -> bool:
    """Whether numbered lines were added that repeat the file's own lines."""
    numbered = [(int(m[1]), line[m.end() :]) for line in added if (m := _NUMBERED.match(line))]
    if not numbered:
        return False
    own = {line.strip() for line in before} - {""}
    repeats = any(text.strip() in own for _, text in numbered)
    counts_up = any(b[0] == a[0] + 1 for a, b in pairwise(numbered))
    return (repeats and (counts_up or len(added) == 1)) or (counts_up and len(numbered) == len(added) >= len(before))


def _is_numbered(lines: list[str]) -> bool:
    """A table whose first column counts is no mistake."""
    return 2 * sum(bool(_NUMBERED.match(line)) for line in lines) >= len(lines) or all("\t" in x.strip() for x in lines)
