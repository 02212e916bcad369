"""The cases of an eval: their file format, and their expected answers."""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from control_plane.analysis.replay.cell_parsers import parse_labels
from control_plane.common.record_files import RecordError, read_records
from runtime_agent.errors import RequestRefused, UnsupportedError
from runtime_agent.formats.base import Request
from runtime_agent.formats.neutral import Prompt
from runtime_agent.routing import Features, extract_features
from runtime_agent.routing.request_bodies import parse_any_request
from runtime_agent.rules.schema import format_suggestion, quote_value
from runtime_agent.shadow.answers import Answer, read_task

MAX_CASES = 100_000
_FIELDS = (
    "prompt",
    "expected",
    "intent",
    "system",
    "messages",
    "request",
    "name",
    "labels",
    "features",
    "criteria",
)
_OPTIONAL_FIELDS = {"expected", "intent", "labels", "features", "criteria"}
_UNSPACED = "\u2e80-\u9fff\uac00-\ud7af"  # scripts in which a word has no boundary


class Expectation(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What a right answer is. Every field that is set must hold."""

    contains: str | list[str] | None = None  # any one of a list
    equals: str | None = None
    regex: str | None = None
    tool: str | None = None

    @property
    def reference(self) -> str | None:
        """The right answer in words, for the judge."""
        return self.equals or (
            " or ".join(self.contains) if isinstance(self.contains, list) else self.contains
        )

    def is_met_by(self, answer: Answer) -> bool:
        """Whether `answer` is right."""
        options = [self.contains] if isinstance(self.contains, str) else self.contains
        return (
            not answer.failure
            and (not options or any(_contains_phrase(answer.text, option) for option in options))
            and (not self.equals or _normalize_sentence(answer.text) == _normalize_sentence(self.equals))
            and (not self.regex or re.search(self.regex, answer.text) is not None)
            and (not self.tool or any(name == self.tool for name, _ in answer.tool_calls))
        )


class EvalCase(NamedTuple):
    """A request that both configs answer."""

    name: str
    request: Request
    task: Prompt
    features: Features
    expected: Expectation | None
    criteria: str | None


def read_cases(path: Path) -> tuple[list[EvalCase], list[str]]:
    """Return the cases in `path`, and the names of the fields that were not read. Raises `RecordError`."""
    unread_names: set[str] = set()
    cases: list[EvalCase] = []
    for line, fields in read_records(path, _FIELDS):
        if len(cases) == MAX_CASES:
            raise RecordError(path, f"a file may have at most {MAX_CASES:,} cases", line)
        unread_names |= fields.keys() - _FIELDS
        try:
            cases.append(_parse_case(line, fields))
        except UnsupportedError as error:
            raise RecordError(path, f"answers cannot be compared for a request with {error}", line) from None
        except (ValueError, RequestRefused, msgspec.ValidationError, re.PatternError) as error:
            raise RecordError(path, str(error).replace("$.", ""), line) from None
    if not cases:
        raise RecordError(path, "the file has no cases")
    return cases, sorted(unread_names)


def _parse_case(line: int, fields: dict[str, Any]) -> EvalCase:
    for name in fields.keys() - _FIELDS:
        # Another column of a spreadsheet is harmless, but a misspelt `expected` would change the result.
        if suggestion := format_suggestion(name, _OPTIONAL_FIELDS - fields.keys()):
            raise ValueError(f"unknown field {quote_value(name)}{suggestion}")
    request = parse_any_request(_build_body(fields))
    arguments = msgspec.convert(fields.get("features", {}), dict[str, Any])
    if "intent" in fields:
        arguments["intent"] = fields["intent"]
    if labels := fields.get("labels"):
        try:
            arguments["labels"] = parse_labels(labels) if isinstance(labels, str) else labels
        except ValueError as error:
            raise ValueError(f'"labels" {error}') from None
    features = extract_features(arguments, request.get_routing_view())
    features.key = features.key or f"case {line}"  # so that a split chooses the same model in each run
    request.input_tokens = round(features.est_input_tokens or 0)
    name, expected = str(fields.get("name", f"line {line}")), _parse_expectation(fields.get("expected"))
    criteria = _get_text(fields, "criteria") if "criteria" in fields else None
    return EvalCase(name, request, read_task(request), features, expected, criteria)


def _build_body(fields: Mapping[str, Any]) -> dict[str, Any]:
    if len(given := [name for name in ("prompt", "messages", "request") if name in fields]) != 1:
        actual = " and ".join(map(quote_value, given or fields)) or "no field"
        raise ValueError(f'a case needs one of "prompt", "messages" and "request", got {actual}')
    if "request" in fields:
        if not isinstance(body := fields["request"], dict) or "system" in fields:
            raise ValueError('"request" must be the whole body of a chat, Responses or Messages request')
        return {name: value for name, value in body.items() if name not in ("stream", "stream_options")}
    messages = (
        fields["messages"]
        if "messages" in fields
        else [{"role": "user", "content": _get_text(fields, "prompt")}]
    )
    if "system" in fields and isinstance(messages, list):
        messages = [{"role": "system", "content": _get_text(fields, "system")}, *messages]
    return {"messages": messages}


def _get_text(fields: Mapping[str, Any], name: str) -> str:
    if not isinstance(text := fields[name], str) or not text.strip():
        raise ValueError(f"{quote_value(name)} must be text that is not empty, got {quote_value(text)}")
    return text


def _parse_expectation(value: Any) -> Expectation | None:
    if value is None:
        return None
    fields = value if isinstance(value, dict) else {"contains": value}
    fields = {
        name: list(map(_format_scalar, item)) if isinstance(item, list) else _format_scalar(item)
        for name, item in fields.items()
    }
    try:
        expected = msgspec.convert(fields, Expectation)
        re.compile(expected.regex or "")
    except (msgspec.ValidationError, re.PatternError) as error:
        raise ValueError(f'"expected" is invalid: {error}') from None
    texts = [
        text for item in fields.values() for text in (item if isinstance(item, list) and item else [item])
    ]
    if not (texts and all(text and text.strip() for text in texts)):
        raise ValueError('"expected" is empty, so every answer would meet it')
    return expected


def _format_scalar(value: Any) -> Any:
    return msgspec.json.encode(value).decode() if isinstance(value, int | float) else value


def _normalize_text(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).replace("’", "'").split())
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)


def _normalize_sentence(text: str) -> str:
    return _normalize_text(text).casefold().strip(" .。")


def _contains_phrase(text: str, phrase: str) -> bool:
    """Match whole words and numbers, so that 4 is not found in 14, -4 or 4.5. One letter keeps its case."""
    text, phrase = _normalize_text(text), _normalize_text(phrase)
    word = rf"[^\W{_UNSPACED}]"
    before = rf"(?<!{word})" if re.match(word, phrase) else ""
    after = rf"(?!{word})" if re.match(word, phrase[-1]) else ""
    if phrase[0].isdigit():
        before += r"(?<!\d\.)(?<!^-)(?<![\s=(]-)"
    if phrase[-1].isdigit():
        after = rf"(?:\.0+)?{after}(?!\.\d)"
    return (
        re.search(before + re.escape(phrase) + after, text, 0 if len(phrase) == 1 else re.IGNORECASE)
        is not None
    )
