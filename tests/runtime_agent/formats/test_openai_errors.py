"""Classification of error responses from OpenAI-compatible providers."""

import pytest

from runtime_agent.formats.openai_errors import classify_response


@pytest.mark.parametrize(
    ("headers", "expected_delay_s"),
    [
        ({"retry-after-ms": "250", "retry-after": "9"}, 0.25),
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "Thu, 01 Jan 2015 00:00:00 GMT"}, None),
        ({"retry-after-ms": "0"}, None),
        *[({"retry-after": text}, None) for text in ("", "soon", "-1", "nan", "inf")],
    ],
)
def test_retry_delay_is_parsed_from_each_header_format(headers, expected_delay_s):
    assert classify_response(429, headers, b"").retry_after_s == expected_delay_s


@pytest.mark.parametrize(
    ("status", "body", "expected_kind"),
    [
        (529, b'{"type": "error", "error": {"type": "overloaded_error"}}', "server"),
        (502, b"<html>\xff</html>", "server"),
        (400, b'{"error": {"message": "Your credit balance is too low"}}', "quota"),
        (403, b'{"error": {"code": 403, "message": "Your input was flagged"}}', "content_filter"),
        (403, b'{"error": "Forbidden"}', "auth"),
        (422, b'{"detail": [{"msg": "unknown field"}]}', "bad_request"),
        (429, b'{"error": {"message": "maximum context length per minute"}}', "throttled"),
    ],
)
def test_response_is_classified_by_status_and_body(status, body, expected_kind):
    assert classify_response(status, {}, body).kind == expected_kind
