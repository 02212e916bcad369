"""The checks of an answer that need no judge."""

from contextlib import suppress
from typing import Any

import jsonschema_rs
import msgspec

from runtime_agent.formats.neutral import Prompt
from runtime_agent.protocol.shadow import FAILED_REASON
from runtime_agent.shadow.answers import Answer

CUT_OFF_REASON = "cut_off"
_INVALID_JSON = object()


def find_defect(task: Prompt, answer: Answer) -> str | None:
    """Return the name of the first check that `answer` fails, or None."""
    if answer.failure:
        return FAILED_REASON
    if not (answer.text.strip() or answer.tool_calls):
        return "empty"
    schemas = {tool.name: tool.parameters for tool in task.tools}
    for name, arguments in answer.tool_calls:
        if name not in schemas:
            return "unknown_tool"
        if not (answer.is_cut_off or _matches_schema(arguments or "{}", schemas[name])):
            return "invalid_arguments"
    if answer.is_cut_off:
        return CUT_OFF_REASON
    if (task.required_tool or task.tool_choice == "required") and not answer.tool_calls:
        return "missing_tool_call"
    if (
        task.output_schema
        and not answer.tool_calls
        and not _matches_schema(answer.text, task.output_schema.schema)
    ):
        return "invalid_json"
    return None


def is_identical(first: Answer, second: Answer) -> bool:
    """Whether two answers differ at most in surrounding whitespace and in the layout of JSON."""
    return _normalize_answer(first) == _normalize_answer(second)


def _normalize_answer(answer: Answer) -> list[object]:
    texts = [answer.text, *(part for tool_call in answer.tool_calls for part in tool_call)]
    return [
        text.strip()
        if (value := _decode_json(text)) is _INVALID_JSON
        else msgspec.json.encode(value, order="sorted")
        for text in texts
    ]


def _decode_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError, UnicodeError:
        return _INVALID_JSON


def _matches_schema(text: str, schema: dict[str, Any] | None) -> bool:
    if (value := _decode_json(text)) is _INVALID_JSON:
        return False
    # The schema is the caller's. One that is invalid, or refers to another document, constrains nothing.
    with suppress(ValueError, jsonschema_rs.ReferencingError):
        validator = jsonschema_rs.validator_for(
            schema or {"type": "object"},
            retriever=_refuse_retrieval,
            pattern_options=jsonschema_rs.RegexOptions(),
        )
        return validator.is_valid(value)
    return True


def _refuse_retrieval(uri: str) -> Any:
    raise LookupError(f"a caller's schema must not fetch {uri}")
