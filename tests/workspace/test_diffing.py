import random
import subprocess
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermesd.workspace import diffing, merging
from hermesd.workspace.lines import split, to_lf
from tests.support.installation import git
from tests.workspace.texts import ENDINGS, texts

edits = st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2), st.integers(0, 2)), max_size=3)


def changed(lines, edits, who, end="\n"):
    lines = list(lines)
    for number, (at, removed, added) in enumerate(edits):
        lines[at : at + removed] = [f"{who} {number}.{n}{end}" for n in range(added)]
    return "".join(lines)


@given(texts, texts)
def test_splices_turn_one_text_into_the_other(old, new):
    assert "".join(diffing.apply(split(old), diffing.splices(split(old), split(new)))) == new


@given(texts, edits, edits)
def test_a_merge_never_loses_the_users_text(base, ours, theirs):
    mine, yours = changed(split(base), ours, "agent"), changed(split(base), theirs, "user")
    try:
        merged = merging.merge(base, mine, yours)
    except merging.Conflict:
        return
    for side, who in ((yours, "user"), (mine, "agent")):
        assert [x for x in split(to_lf(merged)) if who in x] == [x for x in split(to_lf(side)) if who in x]


@given(st.integers(0, 12), edits, edits, st.sampled_from(ENDINGS))
def test_a_merge_drops_just_the_lines_that_one_side_dropped(size, ours, theirs, end):
    base = [f"line {n}{end}" for n in range(size)]
    mine, yours = changed(base, ours, "agent", end), changed(base, theirs, "user", end)
    try:
        merged = merging.merge("".join(base), mine, yours)
    except merging.Conflict:
        return
    a, b = set(split(mine)), set(split(yours))
    assert Counter(split(merged)) == Counter((a & b) | ((a | b) - set(base)))


@given(edits, edits)
def test_changes_far_apart_always_merge(ours, theirs):
    top, bottom = [f"top {n}\n" for n in range(13)], [f"bottom {n}\n" for n in range(13)]
    mine, yours, wall = changed(top, ours, "agent"), changed(bottom, theirs, "user"), "wall\n"
    top, bottom = "".join(top), "".join(bottom)
    assert merging.merge(top + wall + bottom, mine + wall + bottom, top + wall + yours) == mine + wall + yours


@pytest.mark.parametrize(("ours", "theirs"), [("a\nX\nc\n", "a\nY\nc\n"), ("a\nc\n", "a\nY\nc\n")])
def test_changes_to_one_line_conflict(ours, theirs):
    with pytest.raises(merging.Conflict):
        merging.merge("a\nb\nc\n", ours, theirs)


def test_converted_line_endings_are_no_conflict():
    assert merging.merge("a\nb\n", "a\nX\n", "a\r\nb\r\n") == "a\r\nX\r\n"


@given(texts, texts)
def test_fitting_line_endings_changes_nothing_else(original, text):
    assert to_lf(diffing.with_endings_of(original, to_lf(text))) == to_lf(text)
    assert diffing.with_endings_of(original, to_lf(original)) == original


@pytest.mark.parametrize("distinct", [3, 10**9])
def test_a_large_diff_is_right_and_stays_near_its_changes(distinct):
    rng = random.Random(1)
    old = [f"{rng.randrange(distinct)}\n" for _ in range(30_000)]
    new = [f"changed {n}\n" if n % 1000 == 0 else line for n, line in enumerate(old)]
    new[15_000:15_000] = ["inserted\n"] * (8000 if distinct > 3 else 8)
    found = diffing.splices(old, new)
    assert diffing.apply(old, found) == new
    assert sum(stop - start for start, stop, _ in found) <= (30 if distinct > 3 else 600)


def test_git_applies_our_unified_diffs(tmp_path):
    git(tmp_path, "init", "-q")
    old = "".join(f"{n}\n" for n in range(40)) + "end"
    new = old.replace("\n3\n", "\nthree\nmore\n").replace("\n20\n", "\n") + "\nafter\n"
    (tmp_path / "a").write_text(old)
    subprocess.run(
        ["git", "apply"], cwd=tmp_path, input=f"--- a/a\n+++ b/a\n{diffing.unified(old, new)}".encode(), check=True
    )
    assert (tmp_path / "a").read_text() == new
