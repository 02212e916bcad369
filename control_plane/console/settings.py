"""Helpers that the Settings pages share."""

import json
from typing import Any

from flask import render_template
from flask.typing import ResponseReturnValue

from control_plane import namespaces
from control_plane.access.permissions import Role
from control_plane.common.errors import (
    ConflictError,
    DomainError,
    ForbiddenError,
    InvalidInputError,
    Message,
    NotFoundError,
    TooManyRequestsError,
)
from control_plane.console import forms
from control_plane.console.blueprint import console
from control_plane.request_context import get_control_plane

FORM_ERRORS = (ConflictError, ForbiddenError, InvalidInputError, NotFoundError, TooManyRequestsError)


def render_settings_page(
    template: str, error: DomainError | None = None, **context: Any
) -> ResponseReturnValue:
    """Render `template`. With an `error`, the form keeps its submitted values and the status is 422."""
    page = render_template(template, error=error and error.message, **context)
    return page, 422 if error else 200


def list_all_namespaces() -> list[str]:
    """Return the names of all namespaces, regardless of the current actor's roles."""
    with get_control_plane().database.begin_read() as session:
        return namespaces.list_names(session)


def parse_role(text: str) -> Role | None:
    """Parse a role name. Return None if `text` is empty; raise InvalidInputError if it is unknown."""
    try:
        return Role(text) if text else None
    except ValueError:
        raise InvalidInputError(
            "invalid_role",
            Message(
                "role must be one of %(choices)s, got %(value)s.",
                choices=", ".join(Role),
                value=forms.quote_input(text),
            ),
        ) from None


@console.app_template_filter()
def format_json(value: object) -> str:
    """Serialise `value` as indented JSON, without escaping non-ASCII characters."""
    return json.dumps(value, indent=2, ensure_ascii=False)
