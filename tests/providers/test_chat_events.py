import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermesd.providers import chat_events
from hermesd.providers.exchange import ProviderError


def events_of(*pieces):
    async def arriving():
        for piece in filter(None, pieces):
            yield piece

    async def collect():
        return [event async for event in chat_events.read(arriving())]

    return asyncio.run(collect())


@given(st.lists(st.text(max_size=5), max_size=4), st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 200)))
def test_events_read_the_same_however_they_are_cut(texts, ending, cuts):
    events = "".join(
        f': alive\n\nevent: x\ndata:{{"text":\ndata: {json.dumps(text, ensure_ascii=False)}}}\n\n' for text in texts
    )
    data = f"\ufeff{events}data: [DONE]\n\ndata: junk\n\n".replace("\n", ending).encode()
    cuts = sorted(cuts)
    assert events_of(*(data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))) == [
        *({"text": x} for x in texts),
        chat_events.DONE,
    ]


def test_half_a_character_is_kept_and_half_an_event_is_not():
    assert events_of(b'data: {"a": "\\ud83d"}\n\ndata: {"b": 1}\n') == [{"a": "\ud83d"}]


def test_an_error_event_raises():
    with pytest.raises(ProviderError, match="no luck"):
        events_of(b'data: {"error": {"message": "no luck"}}\n\n')
