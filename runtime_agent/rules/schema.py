"""Validates data against the JSON Schemas, and converts each error to a message for the config's author."""

import difflib
import heapq
import json
import pkgutil
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import jsonschema_rs

from runtime_agent.common.messages import Message, join_with_or
from runtime_agent.errors import DocumentPath, Problem
from runtime_agent.rules.capabilities import CAPABILITIES_BY_SYNONYM

MAX_PROBLEMS = 50

_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_TYPE_NAMES = {
    "string": Message("text"),
    "integer": Message("a whole number"),
    "number": Message("a number"),
    "boolean": Message("true or false"),
    "array": Message("a list"),
    "object": Message("a mapping"),
    "null": "null",
}
# Only the templates are used; each validation error supplies the actual limit.
_LIMIT_MESSAGES = {
    "minimum": Message("must be at least %(limit)s", limit=0),
    "maximum": Message("must be at most %(limit)s", limit=0),
    "exclusiveMinimum": Message("must be above %(limit)s", limit=0),
    "minLength": Message("must not be empty"),
    "maxLength": Message("must be at most %(limit)s characters long", limit=0),
    "minItems": Message("must have at least %(limit)s in the list", limit=0),
    "maxItems": Message("must have at most %(limit)s in the list", limit=0),
    "minProperties": Message("must not be empty"),
    "maxProperties": Message("must have at most %(limit)s entries", limit=0),
}


class SchemaValidator:
    """A compiled JSON Schema. `document` is the schema itself."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.document = document
        self._validator = jsonschema_rs.Draft202012Validator(document)

    def find_problems(self, data: Any) -> list[Problem]:
        """Return up to `MAX_PROBLEMS` distinct schema violations in `data`."""
        try:
            errors = self._validator.iter_errors(data)
        except ValueError as error:  # raised when data exceeds the validator's nesting limit
            return [Problem(Message("cannot be checked: %(error)s", error=error))]
        problems = (
            problem for error in errors for problem in self._describe_error(error, tuple(error.instance_path))
        )
        return list(dict.fromkeys(islice(problems, MAX_PROBLEMS)))

    def _describe_error(self, error: Any, path: DocumentPath) -> Iterator[Problem]:
        keyword, details, value = error.kind.name, error.kind.as_dict(), error.instance
        if keyword == "additionalProperties":
            known_fields = self._get_subschema(error.schema_path[:-1])["properties"]
            for field in details["unexpected"]:
                suggestion = format_suggestion(field, known_fields)
                is_block = self is CONFIG_SCHEMA and not path and isinstance(value[field], dict | list)
                if is_block and find_closest_name(field, known_fields.keys() - value.keys()) is None:
                    suggestion = Message('; a field that only holds YAML anchors must start with "x-"')
                yield Problem(Message("unknown field%(suggestion)s", suggestion=suggestion), (*path, field))
        elif keyword == "propertyNames":
            yield from self._describe_error(details["error"], (*path, details["error"].instance))
        elif keyword == "required":
            # Report a misspelled required field only as unknown, not also as missing.
            subschema = self._get_subschema(error.schema_path[:-1])
            fields = islice(value, MAX_PROBLEMS) if subschema.get("additionalProperties") is False else ()
            if not any(
                find_closest_name(field, subschema["properties"]) == details["property"] for field in fields
            ):
                yield Problem(Message('"%(field)s" is required', field=details["property"]), path)
        elif keyword == "type":
            yield Problem(_format_type_error(details["types"], value), path)
        elif keyword == "enum":
            yield Problem(_format_enum_error(details["options"], value), path)
        elif keyword == "pattern":
            yield Problem(_format_pattern_error(path) if value else _LIMIT_MESSAGES["minLength"], path)
        elif keyword in _LIMIT_MESSAGES:
            yield Problem(Message(_LIMIT_MESSAGES[keyword].template, limit=f"{details['limit']:,}"), path)
        else:
            yield Problem(error.message, path)

    def _get_subschema(self, schema_path: Iterable[str]) -> Any:
        subschema: Any = self.document
        for segment in schema_path:
            subschema = subschema[segment]
        return subschema


def find_closest_name(word: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the candidate most similar to `word`, ignoring case, or None if none reaches `cutoff`."""
    by_lower_case = {name.lower(): name for name in candidates}
    normalized_word = unicodedata.normalize("NFKC", word[:128]).lower()
    matcher = difflib.SequenceMatcher(b=normalized_word)

    def estimate_similarity(name: str) -> float:
        matcher.set_seq1(name)
        return matcher.quick_ratio()

    # A full comparison is quadratic in the length, so run it only on the 10 best candidates.
    best_candidates = heapq.nlargest(10, by_lower_case, key=estimate_similarity)
    matches = difflib.get_close_matches(normalized_word, best_candidates, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return a "; did you mean ...?" suffix for `word`, or "" if no candidate is similar."""
    closest_name = find_closest_name(word, candidates)
    return Message("; did you mean %(likely)s?", likely=quote_value(closest_name)) if closest_name else ""


def quote_value(value: Any) -> str:
    """Return `value` as JSON, truncated to 60 characters."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 60 else text[:59] + "…"


def _format_enum_error(options: list[str], value: Any) -> str:
    synonym = find_closest_name(value, CAPABILITIES_BY_SYNONYM, 0.75) if isinstance(value, str) else None
    actual = quote_value(value)
    if synonym and (capability := CAPABILITIES_BY_SYNONYM[synonym]) in options:
        actual = Message("%(value)s; did you mean %(likely)s?", value=actual, likely=quote_value(capability))
    return Message("must be %(options)s, not %(value)s", options=join_with_or(options), value=actual)


def _format_type_error(types: list[str], value: Any) -> str:
    expected = join_with_or(word for kind, word in _TYPE_NAMES.items() if kind in types)
    if value is None:
        return Message("must be %(expected)s, but it is empty", expected=expected)
    actual = (
        Message("a mapping")
        if isinstance(value, dict)
        else Message("a list")
        if isinstance(value, list)
        else quote_value(value)
    )
    hint = ""
    if "string" in types and isinstance(value, int | float):
        hint = Message("; put it in quotes")
    elif isinstance(value, str) and "${" in value:
        hint = Message("; a config does not expand variables")
    elif isinstance(value, str) and {"integer", "number"} & set(types) and _DECIMAL.fullmatch(value):
        hint = Message("; remove the quotes")
    return Message("must be %(expected)s, not %(found)s%(hint)s", expected=expected, found=actual, hint=hint)


def _format_pattern_error(path: DocumentPath) -> str:
    if path[-1] == "provider":
        return Message(
            "must be a name of letters, digits, '.', '_' and '-'; each service binds it to an address"
        )
    if path[-1] in ("hash", "salt"):
        return Message("is malformed")
    return Message("must be one line of text, with no control character and no space at either end")


def _load_schema(name: str) -> Any:
    # Importing `importlib.resources` takes milliseconds.
    return json.loads(pkgutil.get_data("runtime_agent.schemas", f"{name}.schema.json") or b"")


_models_schema, _rules_schema, _release_schema = (
    _load_schema("models"),
    _load_schema("rules"),
    _load_schema("release"),
)

CONFIG_SCHEMA = SchemaValidator(
    _models_schema
    | {
        "title": "Gearplane config",
        "description": "A model pool and its routing rules.",
        "properties": _models_schema["properties"] | _rules_schema["properties"],
        "$defs": _models_schema["$defs"] | _rules_schema["$defs"],
    }
)
RELEASE_SCHEMA = SchemaValidator(_release_schema)
CANARY_SCHEMA = SchemaValidator(_release_schema["$defs"]["canary"])
SAMPLING_PARAMS = frozenset(_models_schema["$defs"]["model"]["properties"]["params"]["properties"])
