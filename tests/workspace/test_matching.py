import tomllib
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hermesd.core.errors import HermesError
from hermesd.workspace import matching, patch_format
from hermesd.workspace.content import Content
from hermesd.workspace.lines import split, to_lf
from tests.workspace.texts import ENDINGS, texts

CASES = tomllib.loads(Path(__file__).with_name("edit_cases.toml").read_text())


def edited(case):
    content = Content.decode(case["before"].encode(case.get("encoding", "utf-8")))
    if "hunks" in case:
        (file,) = patch_format.parse(f"*** Begin Patch\n*** Update File: a\n{case['hunks']}\n*** End Patch")
        return content.with_text(patch_format.apply(content.text, file.chunks)).data
    text = matching.replace(content.text, case["old"], case["new"], everywhere=case.get("everywhere", False))
    return content.with_text(text).data


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(case):
    if "after" in case:
        assert edited(case) == case["after"].encode(case.get("encoding", "utf-8"))
    else:
        with pytest.raises(HermesError) as raised:
            edited(case)
        assert case["error"] in str(raised.value)


@given(texts, texts, st.text("ab \n", max_size=6), texts, st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_an_edit_changes_only_its_span(head, middle, new, tail, encoding):
    before, old = f"{head}<{middle}>{tail}", f"<{middle}>"
    content = Content.decode(before.encode(encoding))
    after = content.with_text(matching.replace(content.text, to_lf(old), f"[{new}]")).data
    inside = after.decode(encoding).removeprefix(head).removesuffix(tail)
    assert after == f"{head}{inside}{tail}".encode(encoding)
    assert to_lf(inside) == f"[{new}]"


@given(texts, texts, st.sampled_from(ENDINGS), st.sampled_from(["\t", "  ", "    "]), st.integers(0, 3))
def test_a_tolerant_edit_changes_only_its_lines(head, tail, end, unit, depth):
    def block(*lines):
        return f"{head}.{end}" + "".join(f"{unit * (depth + n)}{line}{end}" for n, line in lines) + f".{tail}"

    before = block((0, "if x: "), (1, "one(“q”)"))
    after = matching.replace(before, 'if x:\n    one("q")', 'if x:\n    one("q")\n    two()')
    assert after == block((0, "if x: "), (1, "one(“q”)"), (1, "two()"))


@given(texts, st.text("ab\n", min_size=1, max_size=3), st.text("xy\n", max_size=3))
def test_replacing_everywhere_agrees_with_plain_replacement(text, old, new):
    assume(old in to_lf(text) and old not in new)
    assert to_lf(matching.replace(text, old, new, everywhere=True)) == to_lf(text).replace(old, new)


@given(st.binary(max_size=60) | st.text(max_size=30).map(lambda text: text.encode() + b"\xe9"))
def test_any_bytes_that_pass_for_text_come_back_the_same(data):
    content = Content.decode(data)
    assert content.text is None or content.with_text(content.text).data == data


def test_a_stray_byte_in_utf8_survives_and_the_rest_is_still_utf8():
    content = Content.decode("naïve 日本\n".encode() + b"caf\xe9\nx\n")
    after = content.with_text(matching.replace(content.text, "x", "→"))
    assert after.data == "naïve 日本\n".encode() + b"caf\xe9\n" + "→\n".encode()


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "größe = 1"),
        ("cp1252", "25°"),
        ("cp1250", "Příliš žluťoučký kůň"),
        ("cp1251", "Привет, мир"),
        ("cp1255", "מחשב את סכום ההזמנה"),
        ("gbk", "计算总额"),
        ("cp932", "注文の合計金額を計算する"),
        ("euc-jp", "注文の合計金額を計算する"),
        ("cp866", "coding: cp866 Мы"),
        ("utf-16-le", "Мы видели"),
    ],
)
def test_one_short_comment_is_enough_to_tell_the_encoding(encoding, words):
    text = f'# {words}\nprint("a\\n")\n'
    assert Content.decode(text.encode(encoding)).text == text


def test_an_encoding_is_told_from_text_far_into_the_file():
    text = "x = 1\n" * 30_000 + "# Это обычный русский комментарий о работе программы\n" * 5
    assert Content.decode(text.encode("cp1251")).text == text


@given(st.text("a\r\n\f\u2028\x85", max_size=20))
def test_only_three_things_end_a_line(text):
    assert [line.encode() for line in split(text)] == text.encode().splitlines(keepends=True)


def test_replacements_that_would_outgrow_the_limit_are_refused_before_they_are_made():
    with pytest.raises(HermesError, match="beyond 33,554,432 bytes"):
        matching.replace("a\n" * 1000, "a", "b" * 100_000, everywhere=True)
