import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermesd.environments.output import Output
from hermesd.environments.screen import readable


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("a\r\nb\r\r\n", "a\nb\n"),
        ("12345\rab", "ab345"),
        ("12345\r\x1b[Kab\x1b[2K\rc\r", "c"),
        ("wait |\b/\b-\b\b\b\b\b\b\b\bdone  ", "done  "),
        ("N\bNA\bA _\bx", "NA x"),
        ("a 1%\nb 1%\n\x1b[2Aa 99%\n\x1b[2Kb 9%\nend", "a 99%\nb 9%\nend"),
        ("keep\nold\nolder\n\x1b[2F\x1b[Jnew", "keep\nnew"),
        ("abc\x1b[2Dx\x1b[3Cy\x1b[1Gz", "zxc  y"),
        ("a\x1b7123\x1b8\x1b[Kb", "ab"),
        ("abcdef\x1b[3G\x1b[2P\x1b[X", "ab f"),
        ("first\n\x1b[H\x1b[2J\x1b[3Jsecond\n\x1bc\x1b[9Athird\x1b[2;3Hx", "first\nsecond\nthird\n  x"),
        (
            "\x1b[?25l\x1b[1;31mred\x1b(B\x1b[m\x07 \x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\t\x1b]0;title\x07",
            "red link\t",
        ),
    ],
)
def test_text_reads_as_on_a_terminal(printed, shown):
    assert readable(printed) == shown


@given(
    st.lists(st.sampled_from(["x", "\n", "\r", "\b", "\x1b", "\x1b[", "999999", "1", "2", ";", *"ABCDEFGHJKPXsu78"]))
)
def test_any_controls_give_a_bounded_text_without_them(pieces):
    text = readable("".join(pieces))
    assert len(text) <= 250 * len(pieces) and not set(text) & set("\x1b\r\b")


@given(st.text("aé鷺🐦\n", max_size=20), st.lists(st.integers(0, 60)))
def test_output_that_is_read_in_pieces_splits_no_character(text, cuts):
    data, output, pieces, cuts = text.encode(), Output(), [], sorted(cuts)
    for piece in filter(None, (data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))):
        start = output.length
        output.add(piece)
        pieces.append(output.since(start, 100))
    assert "".join(pieces) == text
