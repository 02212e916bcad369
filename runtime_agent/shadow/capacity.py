"""Keeps shadow calls out of the capacity that live calls need."""

import msgspec

from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.limits.leases import UsageCounter
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.limits.usage import RateLimits
from runtime_agent.providers.endpoint import EndpointPool, EndpointsByProvider
from runtime_agent.rules.pool import Model

_SHADOW_DIVISOR = 4
_IDLE_DIVISOR = 2


def reduce_limits(endpoints: EndpointsByProvider) -> EndpointsByProvider:
    """Return `endpoints` with a quarter of each limit. Shadow calls count against no live limit."""

    def reduce_pool(pool: EndpointPool) -> EndpointPool:
        members = []
        for member in pool.members:
            limits = _divide_limits(
                RateLimits(member.rpm, member.tpm, member.max_concurrent), _SHADOW_DIVISOR
            )
            members.append(msgspec.structs.replace(member, **msgspec.structs.asdict(limits)))
        return msgspec.structs.replace(pool, members=tuple(members))

    return {
        name: reduce_pool(binding) if isinstance(binding, EndpointPool) else binding
        for name, binding in endpoints.items()
    }


def has_spare_capacity(live_registry: DeploymentRegistry, ledger: SpendLedger, model: Model) -> bool:
    """Whether live calls use less than half of each limit of the model's endpoints."""
    if (pool := live_registry.get_candidate(model).pool) is None:
        return True
    now_ms = int(ledger.clock() * 1000)
    for usage, limits in zip(pool.balancer.usages, pool.balancer.limits, strict=True):
        if limits:
            state = (usage.counter or UsageCounter(ledger, usage.name)).read_state().copy()
            if state.check_rates(_divide_limits(limits, _IDLE_DIVISOR), 0, now_ms):
                return False
    return True


def _divide_limits(limits: RateLimits, divisor: int) -> RateLimits:
    return RateLimits(*(limit and max(1, limit // divisor) for limit in msgspec.structs.astuple(limits)))
