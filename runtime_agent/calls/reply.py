"""What a call returns."""

from typing import Any

import msgspec

from runtime_agent.errors import FaultKind
from runtime_agent.formats.base import Usage
from runtime_agent.protocol.records import Attempt, SkippedModel, SkipReason
from runtime_agent.routing import Decision


class Reply(msgspec.Struct, frozen=True):
    """The result of a call. `body` is the provider's own reply. `usage` and `cost` sum all attempts.

    A stream has `id`, `model`, `degraded` and `fallback_reason` from the start, and `cost` and a whole
    `reply` at its end. Closing or cancelling it closes the provider's connection.
    """

    id: str  # encodes the decision and a shard of the key, never the key
    text: str
    body: dict[str, Any]
    model: str  # the pool name of the model that answered, or "template"
    degraded: bool
    fallback_reason: FaultKind | SkipReason | None  # why the first choice did not answer
    cost: float | None  # None if unknown
    usage: Usage
    attempts: tuple[Attempt, ...]  # each request that was sent
    skipped: tuple[SkippedModel, ...]  # each model that was skipped, with the reason
    decision: Decision

    @property
    def degraded_from(self) -> str | None:
        """The first choice, if a weaker model or a template answered instead."""
        return self.decision.first_choice if self.degraded else None

    @property
    def rule(self) -> str:
        """The name of the route that matched."""
        return self.decision.route.name

    @property
    def version(self) -> int:
        """The config version that routed the call."""
        return self.decision.arm.version

    @property
    def canary(self) -> bool:
        """Whether that version is the canary."""
        return self.decision.arm.canary

    def __repr__(self) -> str:
        return f"Reply(model={self.model!r}, rule={self.rule!r}, degraded={self.degraded}, cost={self.cost})"
