"""The errors that end a call."""

from typing import Any

from runtime_agent.errors import GearplaneError
from runtime_agent.protocol.records import Attempt, SkippedModel


class CallFailed(GearplaneError):
    """A call ended with no answer. `id` is the id of its record."""

    id: str = ""
    attempts: tuple[Attempt, ...] = ()
    skipped: tuple[SkippedModel, ...] = ()

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class Unavailable(CallFailed):
    """No model of the chain answered. `message` is the config's `escape_message`, for end users."""

    retryable: bool = True
    retry_after: float | None = None  # in seconds, if known
    rate_limited: bool = False  # whether every model was throttled
    budget_exceeded: bool = False  # whether the day's budget is spent
    local_cause: str | None = None  # set if this process could not open a connection

    def __str__(self) -> str:
        causes = [self.local_cause] if self.local_cause else []
        causes += [
            f"{attempt.model}: {describe_attempt(attempt)}" for attempt in self.attempts if attempt.fault
        ]
        causes += [f"{skip.model}: skipped ({skip.reason})" for skip in self.skipped]
        return f"{self.message} [{'; '.join(dict.fromkeys(causes))}]" if causes else self.message


class StreamBroken(Unavailable):
    """A stream failed after its output began, so the output received is incomplete."""


class ProviderRefused(CallFailed):
    """A provider rejected the request itself. `status` and `body` are its response, in OpenAI's shape."""

    model: str
    status: int
    body: dict[str, Any]


def describe_attempt(attempt: Attempt) -> str:
    """Return a failed attempt's cause in one line, with the provider's message and request id."""
    message = f" {attempt.message!r}" if attempt.message else ""
    request_id = f", request id {attempt.request_id!r}" if attempt.request_id else ""
    return f"{attempt.detail or attempt.fault}{message}{request_id}"
