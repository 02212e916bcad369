"""Determines which models of a decision's chain may be called now."""

import math
from collections.abc import Iterator

from runtime_agent.calls.adapters import AdapterSelector
from runtime_agent.calls.breaker import Breaker, Permit
from runtime_agent.calls.deployments import Candidate, Deployment, DeploymentPool, DeploymentRegistry
from runtime_agent.calls.errors import Unavailable
from runtime_agent.calls.failure_runs import Traits
from runtime_agent.calls.retry_policy import get_retry_policy
from runtime_agent.errors import AttemptFault
from runtime_agent.formats.base import Adapter, Request
from runtime_agent.formats.tokens import list_attachment_types
from runtime_agent.limits.budget import RequestBudget
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.records import SkipReason
from runtime_agent.routing import Decision, Features

_NO_TRAITS: Traits = frozenset()


class ModelChain:
    """One request's candidates, in order. Only `acquire_permit` changes their state."""

    __slots__ = (
        "_adapters",
        "_request",
        "_streamed",
        "_traits",
        "budget",
        "candidates",
        "decision",
        "deferred_names",
        "latency_limit_ms",
        "ledger",
        "overflowed_window",
        "registry",
    )

    def __init__(
        self,
        registry: DeploymentRegistry,
        ledger: SpendLedger,
        decision: Decision,
        request: Request | None = None,
    ) -> None:
        models, get_candidate = decision.arm.rules.models, registry.get_candidate
        self.candidates = [get_candidate(models[name]) for name in decision.chain]
        self.decision = decision
        self.registry = registry
        self.ledger = ledger
        self.overflowed_window = 0  # the largest context window that the request has overflowed
        self.deferred_names: tuple[str, ...] = ()  # the models that the budget has moved behind a cheaper one
        self.budget: RequestBudget | None = None
        self._request = request
        self._streamed = request is not None and request.streamed
        self._traits: Traits | None = None
        self._adapters: AdapterSelector | None = None
        route_limit, caller_limit = decision.route.max_latency_ms, decision.features.latency_budget_ms
        self.latency_limit_ms: float | None = route_limit if caller_limit is None else caller_limit
        if route_limit is not None and caller_limit is not None:
            self.latency_limit_ms = min(route_limit, caller_limit)
        if decision.route.budget:
            self.budget = RequestBudget(ledger, decision, request.choice_count if request else 1)
            if order := self.budget.rank_models([candidate.model for candidate in self.candidates]):
                disabled_models = decision.arm.disabled_models
                self.deferred_names = tuple(
                    name for name in decision.chain[: order[0]] if name not in disabled_models
                )
                self.candidates = [self.candidates[index] for index in order]

    def get_traits(self, breaker: Breaker | None = None) -> Traits:
        """Return the request's traits. A closed `breaker` needs none, so none are computed for it."""
        if breaker and breaker.state == "closed":
            return _NO_TRAITS
        if self._traits is None:
            request = self._request
            self._traits = build_traits(self.decision.features, bool(request and has_attachments(request)))
        return self._traits

    def get_adapter(self, candidate: Candidate) -> Adapter | str:
        """Return the adapter for a bound candidate, or else the reason why it cannot carry the request."""
        request, endpoint = self._request, candidate.deployment.endpoint
        assert request is not None
        assert endpoint is not None
        if (request.format.name == "chat" and "chat" in endpoint.apis) or request.format.kind == "embedding":
            return request.format
        if self._adapters is None:
            self._adapters = AdapterSelector(request, self.decision, self.registry)
        return self._adapters.get_adapter(candidate.model.provider, endpoint)

    @property
    def home_provider(self) -> str | None:
        """The route's first provider that speaks the request's format, once an adapter has been selected."""
        return self._adapters.home_provider if self._adapters else None

    def is_home_provider(self, candidate: Candidate) -> bool:
        """Whether untagged signatures in the request belong to the candidate's provider."""
        return self._adapters is None or self._adapters.home_provider == candidate.model.provider

    def get_endpoint_indexes(self, pool: DeploymentPool) -> tuple[int, ...]:
        """Return the endpoints of `pool` that the request may go to: only the holder of its stored state."""
        if not (self._request and self._request.is_stateful):
            return pool.balancer.active_indexes
        index = pool.balancer.pool.find_index(self._request.state_endpoint)
        return () if index is None else (index,)

    def iter_deployments(self, candidate: Candidate) -> Iterator[Deployment]:
        """Iterate over the deployments that may serve the request for a candidate of the chain."""
        if (pool := candidate.pool) is None:
            return iter((candidate.deployment,))
        return map(pool.deployments.__getitem__, self.get_endpoint_indexes(pool))

    def acquire_permit(self, candidate: Candidate, now: float) -> Permit | None:
        """Return a permit of the candidate's breaker, or None if it refuses the request."""
        breaker = candidate.deployment.breaker
        permit, transition = breaker.acquire_permit(self.get_traits(breaker), now)
        if transition:
            self.registry.report_health_change(candidate, self.decision.arm, transition)
        return permit

    def is_deployment_slow(self, deployment: Deployment, now: float) -> bool:
        """Whether the deployment's p95 is above the request's latency limit."""
        limit_ms = self.latency_limit_ms
        return limit_ms is not None and deployment.latency.is_slower_than(limit_ms, self._streamed, now)

    def is_breaker_blocking(self, deployment: Deployment, now: float) -> bool:
        """Whether the deployment's breaker refuses this request."""
        breaker = deployment.breaker
        return breaker.state != "closed" and breaker.is_blocking(self.get_traits(), now)

    def get_skip_reason(self, index: int, now: float) -> SkipReason | None:
        """Return why the candidate at `index` is skipped, or None if it may be called."""
        candidate = self.candidates[index]
        if reason := self._get_block_reason(candidate, now):
            return reason
        if self.latency_limit_ms is not None and self._is_slow(candidate, now):
            for other in self.candidates[index + 1 :]:
                if not (self._is_slow(other, now) or self._get_block_reason(other, now)):
                    return "latency"
        return None

    def has_fallback(self, index: int, now: float) -> bool:
        """Whether a candidate after `index` may be called."""
        return not all(self._get_block_reason(other, now) for other in self.candidates[index + 1 :])

    def build_unavailable_error(
        self, faults: dict[str, AttemptFault], capacity_waits_s: dict[str, float], now: float
    ) -> Unavailable:
        """Return the error for an exhausted chain.

        `faults` has the last fault of each model tried, and `capacity_waits_s` the wait of each at its limit.
        """
        waits_s = list(capacity_waits_s.values())
        for candidate in self.candidates:
            if candidate.model.name in capacity_waits_s:
                continue
            fault, wait_s = faults.get(candidate.model.name), self._get_wait_s(candidate, now)
            if wait_s is not None and (fault is None or get_retry_policy(fault).is_transient):
                waits_s.append(max(wait_s, (fault and fault.retry_after_s) or 0))
        error = Unavailable(self.decision.arm.rules.escape_message)
        error.retryable = bool(waits_s)
        error.retry_after = round(min(waits_s, default=0), 3) or None
        blocks = list(self.budget.blocks.values()) if self.budget else []
        error.budget_exceeded = "spent" in blocks and "reserved" not in blocks and not faults
        return error

    def _get_block_reason(self, candidate: Candidate, now: float) -> SkipReason | None:
        """Return a skip reason that holds whichever other candidates are available."""
        if candidate.model.name in self.decision.arm.disabled_models:
            return "disabled"
        if self._is_unbound(candidate):
            return "unbound"
        if self._request and isinstance(self.get_adapter(candidate), str):
            return "unsupported"
        if self.overflowed_window and (candidate.model.context_window or math.inf) <= self.overflowed_window:
            return "context_window"
        if self.budget and not self.budget.can_afford(candidate.model):
            return "budget"
        if self.is_breaker_blocking(candidate.deployment, now):
            return "breaker_open"
        if candidate.pool is None:
            return "throttled" if now < candidate.deployment.throttle.cooldown_until else None
        if now >= self.registry.all_available_at:
            return None
        reason: SkipReason = "breaker_open"
        for deployment in self.iter_deployments(candidate):
            if not self.is_breaker_blocking(deployment, now):
                if now >= deployment.throttle.cooldown_until:
                    return None
                reason = "throttled"
        return reason

    def _is_slow(self, candidate: Candidate, now: float) -> bool:
        if self.is_deployment_slow(candidate.deployment, now):
            return True
        return candidate.pool is not None and all(
            self.is_deployment_slow(deployment, now) or self.is_breaker_blocking(deployment, now)
            for deployment in self.iter_deployments(candidate)
        )

    def _get_wait_s(self, candidate: Candidate, now: float) -> float | None:
        """Return the time until the candidate may be called, or None if waiting will not help."""
        reason = self._get_block_reason(candidate, now)
        if reason == "budget" and self.budget:
            return self.budget.get_wait_s(candidate.model)
        if reason in ("disabled", "unbound", "unsupported", "context_window"):
            return None
        wait_s = self._get_deployment_wait_s(candidate.deployment, now)
        waits_s = (self._get_deployment_wait_s(other, now) for other in self.iter_deployments(candidate))
        return max(wait_s, min(waits_s, default=0.0))

    def _get_deployment_wait_s(self, deployment: Deployment, now: float) -> float:
        open_until = deployment.breaker.open_until if self.is_breaker_blocking(deployment, now) else now
        return max(0.0, open_until - now, deployment.throttle.cooldown_until - now)

    def _is_unbound(self, candidate: Candidate) -> bool:
        return candidate.deployment.endpoint is None and self.registry.endpoints is not None


def has_attachments(request: Request) -> bool:
    """Whether a chat request has an image, a sound or a file."""
    return request.format.kind == "chat" and any(list_attachment_types(request.get_routing_view()))


def build_traits(features: Features, has_attachments: bool) -> Traits:
    """Return what could make a request fail on a model that answers others."""
    traits = {
        ("key", features.key): features.key,
        "tools": features.tools_count,
        "attachments": has_attachments,
    }
    return frozenset(trait for trait, is_present in traits.items() if is_present)
