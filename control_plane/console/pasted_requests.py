"""Parses the text that a user pastes into the playground as a request body."""

import json
import re
import shlex
from typing import Any

from control_plane.common.errors import InvalidInputError, Message

_CODE_FENCE = re.compile(r"(`{3,9}+|~{3,9}+)[\w-]*+(?P<fenced>.*)\1|`(?P<inline>[^`]*)`", re.DOTALL)
_CURL_COMMAND = re.compile(
    r"(?:[$>] )?curl(?:\.exe)?[\s\\]+(?:-|['\"“‘]?(?:https?://|\$|localhost|\d))", re.I
)
_JSON_PREFIX = re.compile(r"(\[\s*)?\{\s*[\"'“”‘]")
_EMBEDDED_REQUEST = re.compile(r"[\"“”](?:messages|input)[\"“”]\s*:\s*[\[\"“]")
_DATA_OPTION = re.compile(r"(?:--data(?:-raw|-binary|-ascii)?|--json)(?:=|$)|-d")
_MAX_COMMAND_LENGTH = 100_000  # shlex takes quadratic time in the length of a word
_STRAIGHT_QUOTES = str.maketrans("“”„‘’\xa0", '"""\'\' ')


def parse_pasted_request(text: str) -> dict[str, Any] | None:
    """Parse a JSON request or list of messages, a curl command, or the plain text of one user message.

    Raises InvalidInputError for text that is meant as a request but does not parse as one.
    """
    text = content = text.removeprefix("\ufeff").strip()
    if fence := _CODE_FENCE.fullmatch(text):
        content = (fence["fenced"] or fence["inline"] or "").strip()
    if _CURL_COMMAND.match(content):
        return _parse_json(_extract_curl_body(content))
    if _JSON_PREFIX.match(content):
        return _parse_json(content)
    if _EMBEDDED_REQUEST.search(content):
        raise _create_error(
            Message(
                "This looks like a request with other text around it. Paste only its JSON or its curl "
                "command. To route it as a prompt, put it in a JSON list of messages."
            )
        )
    return {"messages": [{"role": "user", "content": text}]} if text else None


def _extract_curl_body(command: str) -> str:
    """Return the value of the command's data option. The command is only split into words, never run."""
    if len(command) > _MAX_COMMAND_LENGTH:
        raise _create_error(Message("This curl command is too long. Paste the request's JSON instead."))
    for candidate in (command, command.translate(_STRAIGHT_QUOTES)):
        try:
            words = shlex.split(re.sub(r"[\\^`] *\r?\n", " ", candidate))
        except ValueError:
            continue
        for word, next_word in zip(words, [*words[1:], ""], strict=True):
            if option := _DATA_OPTION.match(word):
                body = word[option.end() :] or next_word
                if _JSON_PREFIX.match(body.lstrip()):
                    return body
    raise _create_error(Message("This curl command has no JSON after -d. Paste the request's JSON instead."))


def _parse_json(text: str) -> dict[str, Any]:
    errors = []
    # Curly quotes are replaced only if the text is invalid with them, since a prompt may contain some.
    for candidate in (text, text.translate(_STRAIGHT_QUOTES)):
        try:
            body = json.loads(candidate)
            json.dumps(body, ensure_ascii=False).encode()  # raises on a lone surrogate
        except (ValueError, RecursionError) as error:
            errors.append(error)
        else:
            return body if isinstance(body, dict) else {"messages": body}
    raise _create_error(Message("The request is not valid JSON: %(cause)s", cause=errors[0]))


def _create_error(message: Message) -> InvalidInputError:
    return InvalidInputError("invalid_request", message)
