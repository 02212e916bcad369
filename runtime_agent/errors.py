"""The exceptions that the agent raises."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

DocumentPath = tuple[str | int, ...]
FaultKind = Literal[
    "connection",
    "server",  # HTTP 408, 409 or 5xx, or an error body with HTTP 200
    "unreadable",  # an unparsable response, or a truncated stream
    "timeout",
    "throttled",
    "quota",
    "auth",
    "not_found",  # an unknown model, or a redirect
    "context_overflow",
    "empty",
    "invalid",  # rejected by the caller's `validate`
    "content_filter",
    "bad_request",
    "deadline",
    "cancelled",
    "reported",  # a failure passed to `Agent.record` without a cause
]


class GearplaneError(Exception):
    """The base class of all Gearplane exceptions."""


class StartupError(GearplaneError):
    """The agent cannot start, because a setting is invalid or no usable release is available."""


class RequestRefused(GearplaneError, ValueError):
    """The request cannot be routed as given. Retrying it unchanged will fail again."""


class UnsupportedError(Exception):
    """A request has something that a translation would lose. The message names it."""


class AttemptFault(Exception):
    """Ends one attempt at a provider. Callers never see it: the attempt policy handles it.

    `detail` is our own text. `message` is the provider's, and may quote the prompt or the key.
    """

    def __init__(self, kind: FaultKind, detail: str | None = None, status: int | None = None) -> None:
        self.kind: FaultKind = kind
        self.detail = detail
        self.status = status
        self.retry_after_s: float | None = None
        self.should_retry: bool | None = None  # the provider's retry hint, if any
        self.is_request_specific = False  # if true, the fault does not indicate that the model is unhealthy
        self.is_stale_connection = False  # a reused connection closed before any response
        # Optional fields that it rejected, and their replacements.
        self.field_repairs: dict[str, str | None] = {}
        self.rejects_reasoning = False  # the provider did not make the reasoning in the request's history
        self.message: str | None = None
        self.request_id: str | None = None
        self.body: dict[str, Any] = {}


class ResourceExhaustedError(AttemptFault):
    """This process lacks a resource that a connection needs. It is no provider's fault."""

    def __init__(self, detail: str) -> None:
        super().__init__("connection", detail)


@dataclass(frozen=True)
class Problem:
    """A validation error at `path` in a document. `line` and `column` are 1-based."""

    message: str
    path: DocumentPath = ()
    line: int | None = None
    column: int | None = None

    @property
    def location(self) -> str:
        """`path` as text, such as "routes[1].target"."""
        segments = (f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in self.path)
        return "".join(segments).removeprefix(".")

    def __str__(self) -> str:
        position = f"line {self.line}, column {self.column}" if self.line else ""
        return ": ".join(part for part in (position, self.location, self.message) if part)


class ConfigError(GearplaneError, ValueError):
    """A config or a release is invalid. `problems` has the location and cause of each error."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))
