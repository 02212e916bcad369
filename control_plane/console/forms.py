"""Parses numbers from forms and query strings."""

from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from control_plane.common.errors import InvalidInputError, Message

_MAX_QUOTED_LENGTH = 40


def parse_int(fields: Mapping[str, str], name: str) -> int:
    """Parse field `name` as a non-negative integer of at most 15 digits, or raise InvalidInputError."""
    text = fields.get(name, "").strip()
    if not (text.isascii() and text.isdigit() and len(text) <= 15):
        message = Message(
            "%(field)s must be a whole number, got %(value)s.", field=name, value=quote_input(text)
        )
        raise InvalidInputError("invalid_request", message)
    return int(text)


def parse_optional_int(fields: Mapping[str, str], name: str) -> int | None:
    """Parse field `name` like `parse_int`, but return None if it is missing or empty."""
    return parse_int(fields, name) if fields.get(name) else None


def parse_percent(fields: Mapping[str, str], name: str) -> float:
    """Parse field `name` as a percentage ("5" or "5%" gives 5.0), or raise InvalidInputError."""
    text = fields.get(name, "").strip()
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        message = Message(
            "%(field)s must be a number such as 5, got %(value)s.", field=name, value=quote_input(text)
        )
        raise InvalidInputError("invalid_percent", message) from None


def parse_model[Model: BaseModel](model_type: type[Model], fields: Mapping[str, str]) -> Model:
    """Validate the non-empty `fields` as a `model_type`, or raise InvalidInputError."""
    try:
        return model_type.model_validate({name: text for name, text in fields.items() if text.strip()})
    except ValidationError as error:
        problem = error.errors()[0]
        message = Message(
            "%(field)s is invalid: %(cause)s, got %(value)s.",
            field=problem["loc"][0],
            cause=problem["msg"],
            value=quote_input(str(problem["input"])),
        )
        raise InvalidInputError("invalid_request", message) from None


def quote_input(text: str) -> str:
    """Quote user input for an error message, truncated so that a crafted URL cannot fill the page."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}…")
