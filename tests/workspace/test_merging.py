"""Merges in files whose functions look alike, where a diff is most easily misled."""

import random
from collections import Counter

import pytest

from hermesd.workspace import merging

STATEMENTS = ["check(user)", "log(user)", "save(user)", "return True", "count += 1"]
STYLES = {
    "python": lambda name, body: [f"def {name}(user):", *(f"    {line}" for line in body), "", ""],
    "braces": lambda name, body: [f"int {name}(user) {{", *(f"  {line};" for line in body), "}", ""],
    "packed": lambda name, body: [f"def {name}(user):", *(f"    {line}" for line in body)],
    "flat": lambda name, body: [f"[{name}]", *body, ""],
}


def render(functions, style):
    return "".join(f"{line}\n" for name, body in functions.items() for line in STYLES[style](name, body))


def program(rng):
    """From name to body. Half of the programs repeat one body throughout."""
    common, alike = rng.sample(STATEMENTS, 3), rng.random() < 0.5
    return {f"f{n}": list(common) if alike else rng.sample(STATEMENTS, 3) for n in range(rng.randint(2, 6))}


def edit_body(rng, functions, name, word):
    body, at = list(functions[name]), rng.randrange(len(functions[name]))
    removed, added = rng.choice([(1, [word]), (0, [word]), (1, [])] if body[1:] else [(1, [word])])
    body[at : at + removed] = added
    return {**functions, name: body}


def rearrange(rng, functions, spared, word):
    """Add, remove, move or edit a function, as a user or a switch of branch does. `spared` keeps its body."""
    rows, name = list(functions.items()), rng.choice(list(functions))
    action = rng.choice(["add", "remove", "move", "edit"])
    if action == "edit" and name != spared:
        return edit_body(rng, functions, name, word)
    if action in ("remove", "move") and rows[1:]:
        rows.remove((name, functions[name]))
    if action == "add" or (action == "move" and name not in dict(rows)):
        rows.insert(rng.randint(0, len(rows)), (word if action == "add" else name, functions[name]))
    return dict(rows)


def outcome(style, base, ours, theirs):
    try:
        return merging.merge(*(render(side, style) for side in (base, ours, theirs)))
    except merging.Conflict:
        return None


@pytest.mark.parametrize("style", STYLES)
def test_a_merged_edit_lands_in_its_own_place_or_conflicts(style):
    rng, merged = random.Random(1), Counter()
    for _ in range(2000):
        theirs = base = program(rng)
        name = rng.choice(list(base))
        ours = edit_body(rng, base, name, "agent()")
        for n in range(rng.randint(1, 3)):
            theirs = rearrange(rng, theirs, name, f"user{n}")
        result = outcome(style, base, ours, theirs)
        merged[result is not None] += name in theirs
        # If the function is gone, an edit that only removes lines is done.
        assert result in (None, render({**theirs, name: ours[name]} if name in theirs else theirs, style))
    assert merged[True] > 2 * merged[False]


@pytest.mark.parametrize("style", STYLES)
def test_a_change_that_is_made_already_is_not_made_twice(style):
    """This is /undo after the editor's own undo, and one more change."""
    rng, merged = random.Random(2), Counter()
    for _ in range(2000):
        before = program(rng)
        name = rng.choice(list(before))
        without = {other: body for other, body in before.items() if other != name}
        before, after = rng.choice([(before, without), (without, before), (before, edit_body(rng, before, name, "x"))])
        now = edit_body(rng, before, rng.choice(list(before)), "user()")
        result = outcome(style, after, before, now) if "user()" in render(now, style) else render(now, style)
        assert result in (None, render(now, style))
        merged[result is not None] += 1
    assert merged[True] > 2 * merged[False]


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a b c d", "a B c d", "a b C d", "a B C d"),
        ("a b c", "a b n c", "a b C", "a b n C"),
        ("a b c", "a n b c", "a n m b c", "a n m b c"),
        ("a b c", "a n b c", "A n b c", "A n b c"),
        ("a b c", "a n b c", "a m b c", None),
        ("a b c", "a c", "a B c", None),
        ("x x x", "x y x", "x x x x", None),
        ("f() _a _b", "f() _a _B", "f(x) _a _b", "f(x) _a _B"),
        ("f() _a _b", "f() _a _B", "g() _a _b", None),
        ("f: _a g: _b", "f: _a g: _B", "f: _b", None),
    ],
)
def test_small_cases(base, ours, theirs, merged):
    def text(words):
        return "".join(f"{word.replace('_', '  ')}\n" for word in words.split())

    if merged is None:
        with pytest.raises(merging.Conflict):
            merging.merge(text(base), text(ours), text(theirs))
    else:
        assert merging.merge(text(base), text(ours), text(theirs)) == text(merged)
