import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermesd.core.errors import HermesError, InvalidInput
from hermesd.workspace import patch_format
from hermesd.workspace.lines import split, to_lf
from tests.workspace.texts import ENDINGS, texts

PIECES = [
    *("*** Begin Patch", "*** End Patch", "*** End of File", "*** Move to: b", "*** Move File: a -> b", "***"),
    *(f"*** {verb} File: a" for verb in ("Add", "Update", "Update", "Delete", "Move")),
    *("@@", "@@ a", "@@ -1 +1 @@", "", " ", "+", "-", "\\ No newline"),
    *(sign + line for sign in " +-" for line in ("a", "b", "  a", "}")),
]


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=10), texts)
def test_any_patch_is_applied_or_refused_with_a_reason(lines, text):
    with contextlib.suppress(HermesError):
        for file in patch_format.parse(patch("*** Update File: a", *lines)):
            assert file.path.strip()
            grown = sum(len(chunk.new) - len(chunk.old) for chunk in file.chunks)
            # An empty last line is not there to count if the file has no final newline.
            assert 0 <= len(split(text)) + grown - len(split(patch_format.apply(text, file.chunks))) <= 1


@given(st.lists(st.sampled_from(" -+"), min_size=1, max_size=14), st.sampled_from(ENDINGS), st.booleans(), st.data())
def test_a_patch_cut_into_hunks_anywhere_gives_the_text_it_describes(signs, end, final, data):
    rows = [" first", *(f"{sign}line {n}" for n, sign in enumerate(signs)), "+added"]
    old, new = (end.join(row[1:] for row in rows if row[0] != other) + end * final for other in "+-")
    lines = []
    for row in rows:
        lines += ["@@", row] if row[0] != "+" and data.draw(st.booleans()) else [row]
    (file,) = patch_format.parse(patch("*** Update File: a", *lines))
    result = patch_format.apply(old, file.chunks)
    assert result == new if end in old else result == to_lf(new)


def test_every_kind_of_file_is_read():
    text = patch(
        *("*** Add File: new file.txt ", "+one", "", "+*** End Patch", ""),
        *("*** Delete File: old", "*** Move File: c -> d", "*** Update File: e", "*** Move to: f", "-x", "+y"),
    )
    added, *others = patch_format.parse(f"```\n{text}\n```".replace("\n", "\r\n"))
    assert (added.path, added.added_text) == ("new file.txt", "one\n\n*** End Patch\n")
    assert [(x.action, x.path, x.move_to) for x in others] == [
        ("delete", "old", None),
        ("update", "c", "d"),
        ("update", "e", "f"),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("--- a\n+++ b\n", "starts with a line"),
        ("*** Begin Patch\n*** Add File: a\n+cut off", "ends with a line"),
        (patch(), "names no file"),
        (patch("*** Add File: a", "no sign"), "Line 3"),
        (patch("*** Move File: a"), "Line 2"),
        (patch("*** Update File: a", " only context"), "changes nothing"),
    ],
)
def test_a_bad_patch_says_what_is_wrong(text, words):
    with pytest.raises(InvalidInput, match=words):
        patch_format.parse(text)
