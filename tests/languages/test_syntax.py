from pathlib import Path

import pytest

from hermesd.languages import syntax


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.yml", "a: !Ref b\n---\nc: 1\n"), ("a.py", "x = '\\d'\n"), ("a.json", "[]"), ("a.toml", ""), ("a.JSON", "1")],
)
def test_valid_files_are_clean(name, text):
    report = syntax.check(Path(name), None, text)
    assert (report.added, report.unknown) == ((), None)


@pytest.mark.parametrize(
    ("name", "before", "after", "reason"),
    [
        ("a.json", "// comment\n1", "// comment\n2", "before the edit either"),
        ("a.json", "1", "[" * 100_000, "nested too deeply"),
        ("a.toml", "", "a = " + "[" * 100_000, "nested too deeply"),
        ("a.py", "", "x = " + "-" * 100_000 + "1", "nested too deeply"),
        ("a.py", "", "x = 1\n" * 100_000, "too large"),
    ],
    ids=range(5),
)
def test_what_cannot_be_judged_is_unknown(name, before, after, reason):
    assert reason in syntax.check(Path(name), before, after).unknown


def test_json_that_may_hold_comments_is_left_alone():
    names = ["/p/tsconfig.build.json", "/p/.vscode/settings.json", "/p/package.json"]
    assert [syntax.can_check(Path(name)) for name in names] == [False, False, True]
