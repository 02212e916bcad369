"""Expands references to environment variables in provider settings. No message quotes a value."""

import re
from collections.abc import Mapping
from typing import Any

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
# A key can contain `$`, so `$NAME` is a reference only as a whole word in upper case.
_REFERENCE = re.compile(
    rf"\$\{{(?P<braced>{_NAME})(?::-(?P<default>[^{{}}]*))?\}}"
    rf"|(?<!\S)(?:\$(?P<bare>[A-Z_][A-Z0-9_]*)|os\.environ/(?P<prefixed>{_NAME}))(?!\S)"
)
# The syntax of other tools: ${env:NAME}, $(NAME), {{ name }}, %NAME%, env:NAME, os.getenv("NAME").
_UNSUPPORTED_REFERENCE = re.compile(
    rf"\$[{{(]|\{{\{{|(?<!\S)(?:%{_NAME}%|\$?env[:.]{_NAME})(?!\S)|^(?:os\.(?:environ|getenv)|process\.env)\b"
)


def expand_variables(value: Any, field: str, env: Mapping[str, str]) -> Any:
    """Return the `value` of `field`, with the references in its text or its mapping's values replaced.

    Raises `ValueError` if a variable is unset or blank, or a reference has an unsupported syntax.
    """
    if isinstance(value, Mapping):
        return {name: expand_variables(item, field, env) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if _UNSUPPORTED_REFERENCE.search(_REFERENCE.sub("", value)):
        raise ValueError(
            f"{field} has an unsupported variable reference or an unrendered template; "
            "write ${NAME}, or name the key's variable in api_key_env"
        )

    def resolve_reference(reference: re.Match[str]) -> str:
        name = _get_name(reference)
        text: str | None = env.get(name, "").strip() or reference["default"]
        if text is None:
            raise ValueError(f"the variable {name}, which {field} refers to, is not set")
        return text

    return _REFERENCE.sub(resolve_reference, value)


def parse_variable_name(text: str) -> str:
    """Return the name of the variable if all of `text` is a reference, and otherwise `text`."""
    reference = _REFERENCE.fullmatch(text)
    return _get_name(reference) if reference else text


def _get_name(reference: re.Match[str]) -> str:
    return reference["braced"] or reference["bare"] or reference["prefixed"]
