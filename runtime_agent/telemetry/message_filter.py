"""Decides whether a provider's error message may quote the prompt or the reply.

The request is searched for the message's unusual words, numbers, quotations and phrases. The reply is not
available, so an unusual word is also refused wherever a message could hold one of the reply.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from runtime_agent.telemetry.error_vocabulary import ERROR_VOCABULARY

_MAX_REQUEST_LENGTH = 2**20
_MAX_VALUE_COUNT = 50_000
_MAX_WORD_COUNT = 100
_MAX_UNKNOWN_WORDS = 3
_MAX_WORD_LENGTH = 24
_PHRASE_WORD_COUNT = 4
_MIN_NUMBER_LENGTH = 4
_DATA_URL_PREFIX_LENGTH = 200
_STATE_FIELDS = ("previous_response_id", "conversation", "prompt")
_ENUM_FIELDS = ("role", "type", "effort", "reasoning_effort")
_SEPARATORS = bytes(code for code in range(128) if not chr(code).isalnum())
_WORD = re.compile(r"base64|[0-9]+|[a-z]+|[^\x00-\x7f\s\u2010-\u2027\u3001\u3002]+")
_CHARACTER_ESCAPE = re.compile(r"\\(?:u[0-9a-f{]|x[0-9a-f]|[0-7]{3})|%[0-9a-f]{2}|&#?\w+;")
_WHITESPACE_ESCAPE = re.compile(r"\\+[nrt]")
_REFERENCE = re.compile(
    r"https://[a-z0-9./_#-]+|\b[\w.]+@[\w.]+\.com\b|\b(?:org|req|proj|rs|resp|msg|call|toolu)[_-][a-z0-9]{6,}"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)
_QUOTATION = re.compile(r"""(?<![a-z])["'`\u2018\u201c\u300c\u00ab{<]([^"'`\u2019\u201d\u300d\u00bb}>]+)""")
_AFTER_COLON = re.compile(r"[:=]([^:=]+)")
_ERROR_CODE = re.compile(r"\(HTTP \d+, (\w+)\)")
_REPLY_TOPIC = re.compile(r"generat|output|repl(?:y|ied)|respon|answer|said|wrote|pars|tool|function|schema")


class MessageFilter:
    """Checks messages against one request. `request_body` is None if the request is unknown."""

    def __init__(self, request_body: Mapping[str, Any] | None, routing_key: str | None) -> None:
        self._text = None if request_body is None else _extract_text(request_body, routing_key)
        self._has_stored_state = any(map((request_body or {}).get, _STATE_FIELDS))

    def is_safe(self, message: str, model_names: Iterable[str], has_output: bool) -> bool:
        """Return whether `message` may leave the service. `has_output` is true if a reply had begun."""
        text, message = self._text, _normalize_text(message)
        if text is None or _CHARACTER_ESCAPE.search(message):
            return False
        message = _WHITESPACE_ESCAPE.sub(" ", message)
        for name in sorted(model_names, key=len, reverse=True):
            message = re.sub(rf"(?<!\w){re.escape(name.casefold())}(?!\w)", " ", message)
        # Text that the request does not contain: the reply, or earlier turns that the provider stores.
        has_unseen_text = has_output or self._has_stored_state or bool(_REPLY_TOPIC.search(message))
        references = [] if has_output else _REFERENCE.findall(message)
        if references:
            message = _REFERENCE.sub(" ", message)
        words = _WORD.findall(message)
        unknown_words = set(filter(_is_unknown, words))
        quotations = [_WORD.findall(quotation) for quotation in _QUOTATION.findall(message)]
        values = quotations + [_WORD.findall(value) for value in _AFTER_COLON.findall(message)]
        numbers = [word for word in words if word.isdigit() and len(word) >= _MIN_NUMBER_LENGTH]
        if (
            len(words) > _MAX_WORD_COUNT
            or len(unknown_words) > (0 if has_unseen_text else _MAX_UNKNOWN_WORDS)
            or any(len(word) > _MAX_WORD_LENGTH for word in unknown_words)
            or any(_is_unknown(word) for value in values for word in value)
            or (has_output and (quotations or numbers))
            or any(len(quotation) >= _PHRASE_WORD_COUNT and has_unseen_text for quotation in quotations)
        ):
            return False
        fragments = {*references, *numbers, *_split_fragments(unknown_words)}
        fragments.update("".join(value) for value in values if len(value) > 1)
        fragments.update(
            "".join(words[index : index + _PHRASE_WORD_COUNT])
            for index in range(len(words) - _PHRASE_WORD_COUNT + 1)
        )
        needles = set(map(_remove_separators, fragments))
        # A single word in quotes counts only if it is a whole value of the request.
        needles.update(b"\0%b\0" % _remove_separators(value[0]) for value in values if len(value) == 1)
        return not any(needle in text for needle in needles)

    def is_detail_safe(self, detail: str) -> bool:
        """Return false if the provider's error code in `detail` has an unusual word of the request."""
        code = _ERROR_CODE.search(detail)
        words = filter(_is_unknown, _WORD.findall(code[1]) if code else ())
        return not any(self._text is None or word.encode() in self._text for word in words)


def _is_unknown(word: str) -> bool:
    return word not in ERROR_VOCABULARY and not word.isdigit()


def _split_fragments(words: Iterable[str]) -> Iterator[str]:
    """Yield ASCII words whole, and others by character pairs, because some scripts have no spaces."""
    for word in words:
        if word.isascii() or len(word) == 1:
            yield word
        else:
            yield from (word[index : index + 2] for index in range(len(word) - 1))


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _remove_separators(text: str) -> bytes:
    """Encode `text` without ASCII spaces and punctuation, which quoting and escaping change."""
    return text.encode(errors="replace").translate(None, _SEPARATORS)


def _extract_text(request_body: Mapping[str, Any], routing_key: str | None) -> bytes | None:
    """Return the request's normalized values, delimited by NUL, or None if it is too large to search."""
    values: list[object] = [routing_key]
    values += [value for name, value in request_body.items() if name != "model" and type(value) is not int]
    texts, length = [], 0
    for value in values:  # grows during the iteration
        if isinstance(value, str | int | float):
            text = str(value)
            if text.startswith("data:") and ";base64," in text[:_DATA_URL_PREFIX_LENGTH]:
                text = text[:_DATA_URL_PREFIX_LENGTH]
            texts.append(text)
            length += len(text)
        elif isinstance(value, Mapping):
            for name, item in value.items():
                if not _is_field_name(name):
                    values.append(name)
                if not (name in _ENUM_FIELDS and _is_field_name(item)):
                    values.append(item)
        elif isinstance(value, list | tuple):
            values += value[:_MAX_VALUE_COUNT]
        elif value is not None:
            return None
        if length > _MAX_REQUEST_LENGTH or len(values) > _MAX_VALUE_COUNT:
            return None
    return b"\0".join([b"", *(_remove_separators(_normalize_text(text)) for text in texts), b""])


def _is_field_name(value: object) -> bool:
    return isinstance(value, str) and ERROR_VOCABULARY.issuperset(value.split("_", 8))
