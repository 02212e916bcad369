"""The benchmarks must count neither an incomplete reply nor time outside the measured interval."""

import pytest

from benchmarks.speed import inputs, replies
from benchmarks.speed.steady_load import Exchange, count_requests


@pytest.mark.parametrize("format_name", inputs.PATHS)
def test_only_a_whole_reply_is_complete(format_name):
    body = replies.build_body(format_name)
    opening, chunk, closing = replies.build_stream_events(format_name, 3)

    assert replies.is_complete(format_name, body, 0)
    assert not replies.is_complete(format_name, body.replace(b"parcel", b"letter"), 0)
    assert not replies.is_complete(format_name, b'{"error": {"message": "overloaded"}}', 0)
    assert replies.is_complete(format_name, opening + 3 * chunk + closing, 3)
    assert not replies.is_complete(format_name, opening + 2 * chunk + closing, 3)
    assert not replies.is_complete(format_name, opening + 3 * chunk, 3)


def test_request_across_an_end_of_the_interval_counts_in_part():
    exchanges = [Exchange(start, end, 1) for start, end in ((0, 5), (8, 12), (12, 14), (19, 23), (0, 40))]
    assert count_requests(exchanges, 10, 20) == 0 + 0.5 + 1 + 0.25 + 0.25
