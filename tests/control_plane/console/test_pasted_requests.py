"""The forms in which a request can be pasted into the playground."""

import pytest

from control_plane.common.errors import InvalidInputError
from control_plane.console.pasted_requests import parse_pasted_request

BODY = '{"model": "faq", "input": "Hi"}'
CURLY_BODY = "{“model”: “faq”, “input”: “Hi”}"


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff```json\r\n{BODY}\r\n```\r\n",
        f"`{BODY}`",
        CURLY_BODY,
        f"curl http://localhost/v1/responses \\\r\n  -H 'Authorization: Bearer $KEY' \\\r\n  -d '{BODY}'",
        f"```sh\n$ curl -s $URL --data-raw='{BODY}'\n```",
        f"curl $URL --json ‘{CURLY_BODY}’",
        'curl.exe -X POST localhost ^\n -d "{\\"model\\": \\"faq\\", \\"input\\": \\"Hi\\"}"',
    ],
)
def test_wrapped_request_is_parsed(text):
    assert parse_pasted_request(text) == {"model": "faq", "input": "Hi"}


@pytest.mark.parametrize("text", ["curl is slow, why?", "```python\nprint(1)\n```", "Say “hi” to {name}"])
def test_prose_is_one_user_message(text):
    assert parse_pasted_request(text) == {"messages": [{"role": "user", "content": text}]}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("curl http://localhost -d @body.json", "no JSON after -d"),
        (f"Try this:\n```\n{BODY}\n```", "other text around it"),
        pytest.param(f"curl -d '{BODY}{' ' * 100_000}'", "too long", id="long-command"),
        (CURLY_BODY[:-1], "not valid JSON"),
    ],
)
def test_unparsable_request_is_an_error(text, expected_message):
    with pytest.raises(InvalidInputError, match=expected_message):
        parse_pasted_request(text)
