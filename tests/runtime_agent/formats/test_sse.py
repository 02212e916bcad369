"""Decoding of server-sent events."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from runtime_agent.formats.sse import EventDecoder


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(0, 90)))
def test_decoded_events_do_not_depend_on_read_boundaries(line_end, split_offsets):
    lines = [
        "\ufeffdata: 一",
        "",
        ": keep-alive",
        "",
        "event: x",
        "id: 1",
        "data:a",
        "data",
        "data:  b",
        "",
        "data: end",
    ]
    content, decoder = line_end.join(lines).encode(), EventDecoder()
    boundaries = [0, *sorted(split_offsets), len(content)]
    parts = filter(None, (content[start:end] for start, end in pairwise(boundaries)))
    assert [event for part in parts for event in decoder.feed(part)] == ["一".encode(), b"a   b"]
