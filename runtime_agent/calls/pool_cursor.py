"""One call's progress through the endpoints of one model."""

import math
from collections.abc import Iterable, Mapping

from runtime_agent.calls.breaker import Permit
from runtime_agent.calls.chain import ModelChain
from runtime_agent.calls.deployments import Candidate, DeploymentPool
from runtime_agent.calls.retry_policy import BACKOFF_S, get_retry_policy
from runtime_agent.errors import AttemptFault
from runtime_agent.formats.base import Request, Usage
from runtime_agent.formats.rate_limits import parse_quotas
from runtime_agent.limits.leases import Lease, UsageCounter
from runtime_agent.limits.usage import Refusal

RAMP_S = 30.0
_NO_INDEXES: frozenset[int] = frozenset()
_INITIAL_RAMP_SHARE = 0.1
_RAMP_RESOLUTION = 1009  # a prime, so that the remainder is independent of the position on the ring
# A request may be the cause of these, so it must not take them to every endpoint of a large pool.
_PROCESSING_FAULTS = frozenset(("server", "unreadable", "timeout", "deadline"))
_MAX_PROCESSING_FAULTS = 5
_ENDPOINT_FAULTS = _PROCESSING_FAULTS | {"connection", "throttled", "quota", "auth", "not_found"}


class PoolCursor:
    """Selects each endpoint to visit, and holds its capacity while an attempt runs."""

    __slots__ = (
        "_chain",
        "_failed_indexes",
        "_index",
        "_indexes",
        "_is_sticky",
        "_lease",
        "_point",
        "_pool",
        "_processing_fault_count",
        "_request",
        "_retryable_indexes",
        "candidate",
        "has_failures",
        "is_polling",
        "retry_count",
        "running",
        "wait_s",
    )

    def __init__(
        self, candidate: Candidate, pool: DeploymentPool, request: Request, chain: ModelChain
    ) -> None:
        self.candidate = candidate
        self._pool = pool
        self._request = request
        self._chain = chain
        self.wait_s = math.inf  # after a selection has failed: the time until an endpoint may have capacity
        self.is_polling = False  # whether capacity may also appear sooner, when a running call ends
        self.retry_count = 0  # on all endpoints together; the first attempt on each is not a retry
        self.has_failures = False
        self.running: set[int] | None = None  # the endpoint's running calls, while this holds its capacity
        self._index = self._processing_fault_count = 0
        self._failed_indexes = self._retryable_indexes = _NO_INDEXES  # the latter are among the former
        self._lease: Lease | None = None
        self._indexes = (
            chain.get_endpoint_indexes(pool) if request.is_stateful else pool.balancer.active_indexes
        )
        self._point, self._is_sticky = (
            pool.balancer.hasher.compute_affinity(request, chain.decision.features.key)
            if len(self._indexes) > 1
            else (None, False)
        )

    def select_endpoint(self, chain_index: int, now: float) -> tuple[Candidate, Permit] | None:
        """Take the capacity and a breaker permit of the best endpoint, or return None and set `wait_s`."""
        self.wait_s, self.is_polling = math.inf, False
        pool, indexes = self._pool, self._indexes
        first = pool.balancer.get_first_index(self._point)
        index: int | None = first
        if len(indexes) == 1:
            index = indexes[0]
        elif pool.balancer.usages[first].running:
            index = pool.balancer.choose_index(first, self._is_sticky)
        if index is not None and self._is_ordinary(index, now):
            if selection := self._acquire_endpoint(index, now):
                return selection
            if len(indexes) == 1:
                return None
        shed_indexes = []
        for index in self._iter_indexes(first, now):
            throttle = self._pool.deployments[index].throttle
            if not self._is_usable(index, now):
                continue
            if now < throttle.active_until:
                if now < throttle.cooldown_until:
                    self.wait_s = min(self.wait_s, throttle.cooldown_until - now)
                    continue
                if not throttle.admit_request(True, now):
                    shed_indexes.append(index)
                    continue
            if selection := self._acquire_endpoint(index, now):
                return selection
        if shed_indexes and self._chain.has_fallback(chain_index, now):
            self.wait_s = 0.0
            return None
        for index in shed_indexes:
            if selection := self._acquire_endpoint(index, now):
                return selection
        if self._can_retry_failed():
            self.wait_s = min(self.wait_s, BACKOFF_S[min(self.retry_count, len(BACKOFF_S) - 1)])
            self._failed_indexes -= self._retryable_indexes
            self._retryable_indexes = frozenset()
            self.retry_count += 1
        return None

    def reacquire_capacity(self, now: float) -> bool:
        """Take capacity on the selected endpoint for another attempt. Return False if it has none."""
        return self._acquire_capacity(self._index, now)

    def release_capacity(self, usage: Usage | None = None, is_sent: bool = True) -> None:
        """Release the capacity that is held, if any, and count the tokens that were used."""
        running, lease, self.running, self._lease = self.running, self._lease, None, None
        if running is not None:
            running.discard(id(self))
        if lease and not is_sent:
            lease.cancel()
        elif lease:
            limits = self._pool.balancer.limits[self._index]
            lease.release(usage.input_tokens + usage.output_tokens if usage and limits and limits.tpm else 0)

    def record_headers(self, headers: Mapping[str, str], now: float) -> None:
        """Apply the rate-limit headers of the selected endpoint's response."""
        if (quotas := parse_quotas(headers)) is not None:
            self._pool.deployments[self._index].vendor_quota.set_quotas(quotas, now)

    def record_fault(self, fault: AttemptFault, remaining_s: float, now: float) -> bool:
        """Return whether the call should move to another endpoint, and if so exclude the selected one."""
        self._processing_fault_count += fault.kind in _PROCESSING_FAULTS
        if fault.kind not in _ENDPOINT_FAULTS or self._processing_fault_count >= _MAX_PROCESSING_FAULTS:
            return False
        is_retryable = fault.kind in ("server", "unreadable") and get_retry_policy(fault).retry
        has_alternative = self.has_alternative(now, remaining_s if fault.kind == "deadline" else None)
        # A retry is better spent on an endpoint that responded with an error than on one that is down.
        if not (has_alternative or (not is_retryable and self._can_retry_failed())):
            return False
        self._failed_indexes |= {self._index}
        if is_retryable:
            self._retryable_indexes |= {self._index}
        self.has_failures = True
        return True

    def has_alternative(self, now: float, within_s: float | None = None) -> bool:
        """Whether another endpoint may be called. With `within_s`, its recent answers must be that fast."""
        deployments, streamed = self._pool.deployments, self._request.streamed
        return any(
            index != self._index
            and (within_s is None or deployments[index].latency.has_answered_within(within_s, streamed))
            and self._is_usable(index, now)
            and now >= deployments[index].throttle.cooldown_until
            for index in self._indexes
        )

    def _iter_indexes(self, first: int, now: float) -> Iterable[int]:
        if len(self._indexes) <= 1:
            return self._indexes
        balancer, point, is_sticky = self._pool.balancer, self._point, self._is_sticky
        if self._request.state_endpoint:  # it made items in the history, and may have stored them
            holder = balancer.pool.find_index(self._request.state_endpoint)
            if holder in self._indexes:
                first, is_sticky = holder, True
        ramp_point = balancer.draw_ramp_point() if point is None else point
        return balancer.iter_indexes(
            first, point, is_sticky, lambda i: self._is_preferred(i, ramp_point, now)
        )

    def _is_ordinary(self, index: int, now: float) -> bool:
        """Whether nothing but load could count against an endpoint. It is the usual case, and a cheap one."""
        deployment = self._pool.deployments[index]
        breaker = deployment.breaker
        return (
            breaker.state == "closed"
            and now >= breaker.closed_at + RAMP_S
            and now >= deployment.throttle.active_until
            and now >= deployment.vendor_quota.active_until
            and self._chain.latency_limit_ms is None
            and not (self.has_failures or self._request.state_endpoint)
        )

    def _can_retry_failed(self) -> bool:
        return bool(self._retryable_indexes) and self.retry_count < self.candidate.model.max_retries

    def _is_usable(self, index: int, now: float) -> bool:
        return index not in self._failed_indexes and not self._chain.is_breaker_blocking(
            self._pool.deployments[index], now
        )

    def _is_preferred(self, index: int, ramp_point: int, now: float) -> bool:
        deployment, chain = self._pool.deployments[index], self._chain
        quota, recovered_s = deployment.vendor_quota, now - deployment.breaker.closed_at
        if recovered_s < RAMP_S:
            share = max(_INITIAL_RAMP_SHARE, recovered_s / RAMP_S)
            if ramp_point % _RAMP_RESOLUTION >= share * _RAMP_RESOLUTION:
                return False
        if now < quota.active_until and quota.is_exhausted(self._request.input_tokens, now):
            return False
        return (
            now >= deployment.throttle.cooldown_until
            and self._is_usable(index, now)
            and not chain.is_deployment_slow(deployment, now)
        )

    def _acquire_endpoint(self, index: int, now: float) -> tuple[Candidate, Permit] | None:
        if not self._acquire_capacity(index, now):
            return None
        candidate = Candidate(self.candidate.model, self._pool.deployments[index], self._pool)
        if (permit := self._chain.acquire_permit(candidate, now)) is None:
            self.release_capacity(is_sent=False)
            return None
        return candidate, permit

    def _acquire_capacity(self, index: int, now: float) -> bool:
        balancer, quota = self._pool.balancer, self._pool.deployments[index].vendor_quota
        usage, input_tokens = balancer.usages[index], self._request.input_tokens
        if now < quota.active_until and (wait_s := quota.get_wait_s(input_tokens, now)):
            self.wait_s = min(self.wait_s, wait_s)
            return False
        if limits := balancer.limits[index]:
            usage.counter = usage.counter or UsageCounter(self._chain.ledger, usage.name)
            result = usage.counter.acquire_lease(limits, self._estimate_tokens() if limits.tpm else 0)
            if isinstance(result, Refusal):
                self.wait_s = min(self.wait_s, result.wait_s)
                # A running call holds a slot, or has reserved tokens that it may not use.
                self.is_polling |= result.is_reserved or (result.limit == "tpm" and bool(usage.running))
                return False
            self._lease = result
        if now < quota.active_until:
            quota.record_request(input_tokens)
        self._index, self.running = index, usage.running
        usage.running.add(id(self))
        return True

    def _estimate_tokens(self) -> int:
        request = self._request
        if request.format.kind != "chat":
            return request.input_tokens
        output_tokens = self.candidate.model.estimate_output_tokens(
            request.output_limit, self._chain.decision.arm.rules.assumed_output_tokens
        )
        return request.input_tokens + round(output_tokens) * request.choice_count
