"""The records that the agent passes to its hooks. They contain no prompt or reply text."""

from typing import Literal

import msgspec

from runtime_agent.errors import FaultKind
from runtime_agent.protocol.keys import Caller
from runtime_agent.routing import Decision

SkipReason = Literal[
    "unbound", "unsupported", "breaker_open", "throttled", "context_window", "budget", "latency", "disabled"
]
CallOutcome = Literal[
    "answered",
    "template",  # no model answered, and the route's template was returned
    "failed",
    "refused",  # by the route's limits, or by a provider whose error was propagated
    "cancelled",  # the caller disconnected
]
BreakerState = Literal["closed", "open", "half_open"]


class Attempt(msgspec.Struct, frozen=True, gc=False):
    """One request to a provider. `fault` is None on success. `detail` is free text, unsuitable as a label.

    `message`, `request_id` and `response_id` are the provider's own, with credentials removed. The message is
    an error's, and may quote the prompt.
    """

    model: str
    fault: FaultKind | None
    latency_ms: float
    status: int | None = None
    detail: str | None = None
    input_tokens: int = 0
    cached_tokens: int = 0  # included in `input_tokens`
    output_tokens: int = 0
    cost: float | None = 0.0  # at this attempt's model's prices; None if they are unknown
    message: str | None = None
    request_id: str | None = None
    cache_write_tokens: int = 0  # included in `input_tokens`
    endpoint: str = ""  # its id, which holds no address
    started_ms: float = 0.0  # since the start of the call
    response_id: str | None = None  # the `id` in the provider's reply


class SkippedModel(msgspec.Struct, frozen=True, gc=False):
    """A model in the chain that was not attempted."""

    model: str
    reason: SkipReason
    detail: str | None = None  # what an `unsupported` model cannot carry


class CallRecord(msgspec.Struct, frozen=True):
    """The result of one call or one `Agent.record`, for any outcome.

    `decision.features.key` is the caller's raw key, which must not leave the process. Token counts and cost
    are summed over all attempts.
    """

    id: str
    time: float  # end time, in seconds since the epoch
    decision: Decision
    model: str | None  # the model whose output or error the caller received
    outcome: CallOutcome
    attempts: tuple[Attempt, ...]
    latency_ms: float
    input_tokens: int = 0
    cached_tokens: int = 0  # included in `input_tokens`
    output_tokens: int = 0
    cost: float | None = None  # None if unknown
    fallback_reason: FaultKind | SkipReason | None = None  # set if a fallback or template answered
    degraded: bool = False
    skipped: tuple[SkippedModel, ...] = ()
    usage_estimated: bool = False
    first_output_ms: float | None = None  # time to first output; streams only
    kind: Literal["chat", "embedding"] = "chat"  # embeddings always use the stable arm
    routed_before: bool = False  # already counted by `Agent.route`; the service made the call itself
    truncated: bool | None = None  # whether the reply reached its output limit; None if that is unknown
    caller: Caller | None = None  # set for a key that the control plane issued

    @property
    def ok(self) -> bool:
        """Whether a model returned a complete reply."""
        return self.outcome == "answered"

    @property
    def fell_back(self) -> bool:
        """Whether a fallback model or the template answered."""
        return self.fallback_reason is not None


class BreakerChange(msgspec.Struct, frozen=True):
    """A circuit breaker transition. `model`, `version` and `canary` identify the call that caused it."""

    time: float
    model: str
    provider: str
    version: int
    canary: bool
    previous: BreakerState
    state: BreakerState
    fault: FaultKind | None = None  # the fault that opened the breaker
    status: int | None = None
    endpoint: str | None = None  # set if this is one endpoint of a pool, and not the model as a whole
