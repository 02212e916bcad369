"""The API's error response format."""

from typing import Any

from apiflask import HTTPError
from flask import Response, request
from pydantic_core import to_json
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from control_plane.common.errors import DomainError, serialize_config_error
from runtime_agent.errors import ConfigError
from runtime_agent.rules.schema import MAX_PROBLEMS

ERROR_SCHEMA = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message"],
            "description": "Some codes add fields, such as `problems` for invalid_config.",
            "properties": {"code": {"type": "string"}, "message": {"type": "string"}},
        }
    },
}


def build_error_response(error: Exception) -> Response:
    """Convert a DomainError, a ConfigError or an HTTP exception to a JSON response."""
    status, fields = _serialize_error(error)
    response = Response(to_json({"error": fields}), status, mimetype="application/json")
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if allowed := getattr(error, "valid_methods", None):
        response.headers["Allow"] = ", ".join(allowed)
    return response


def _serialize_error(error: Exception) -> tuple[int, dict[str, Any]]:
    if isinstance(error, DomainError):
        return error.status, {"code": error.code, "message": str(error.message), **error.details}
    if isinstance(error, ConfigError):
        return 422, serialize_config_error(error)
    if isinstance(error, HTTPError):
        locations = error.detail.values() if isinstance(error.detail, dict) else ()
        problems = [
            f"{field[:200]}: {' '.join(messages)}"
            for location in locations
            for field, messages in location.items()
        ]
        message = "; ".join(problems[:MAX_PROBLEMS]) or error.message
        return error.status_code, {"code": "invalid_request", "message": message}
    if isinstance(error, RequestEntityTooLarge):
        message = f"The body is larger than {request.max_content_length:,} bytes."
        return 413, {"code": "request_too_large", "message": message}
    assert isinstance(error, HTTPException)
    return error.code or 500, {"code": error.name.lower().replace(" ", "_"), "message": error.description}
