"""Domain errors, which the console, the API and the CLI report with the same message."""

from dataclasses import asdict
from typing import Any

from runtime_agent.common.messages import Message as Message
from runtime_agent.errors import ConfigError, GearplaneError


class DomainError(GearplaneError):
    """A rejected operation.

    `code` is a stable identifier for programs, `details` is JSON data for the error response, and `status` is
    the HTTP status code.
    """

    status = 422

    def __init__(self, code: str, message: Message, **details: Any) -> None:
        super().__init__(message)
        self.code, self.message, self.details = code, message, details


class InvalidInputError(DomainError):
    """The input failed validation."""

    status = 422


class UnauthenticatedError(DomainError):
    """The credentials are missing or invalid."""

    status = 401


class ForbiddenError(DomainError):
    """The actor lacks a required permission."""

    status = 403


class NotFoundError(DomainError):
    """The resource does not exist."""

    status = 404


class ConflictError(DomainError):
    """The operation conflicts with the current state."""

    status = 409


class TooManyRequestsError(DomainError):
    """A rate limit or a quota was exceeded."""

    status = 429


def serialize_config_error(error: ConfigError) -> dict[str, Any]:
    """Return the API's error object for `error`. The CLI prints the same object for a local file."""
    problems = [asdict(problem) | {"place": problem.location} for problem in error.problems]
    return {"code": "invalid_config", "message": str(error), "problems": problems}
