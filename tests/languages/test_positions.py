import re

from hypothesis import given
from hypothesis import strategies as st

from hermesd.languages.positions import Positions, units
from tests.workspace.texts import texts


@given(texts, st.sampled_from([1, 1, 500]), st.sampled_from(["utf-8", "utf-16", "utf-32"]), st.data())
def test_a_position_leads_back_to_its_offset(text, repeats, encoding, data):
    text *= repeats
    positions = Positions(text, encoding)
    for offset in data.draw(st.lists(st.integers(0, len(text)), max_size=4)):
        if text[max(offset - 1, 0) : offset + 1] != "\r\n":
            *above, last = re.split(r"\r\n|\r|\n", text[:offset])
            assert positions.offset((len(above), units(last, encoding))) == offset


def test_a_position_beyond_a_line_or_the_text_means_its_end():
    positions = Positions("a😀\r\nb", "utf-16")
    assert [positions.offset(place) for place in [(0, 99), (0, 2), (1, 99), (2**31, 0)]] == [2, 1, 5, 5]
