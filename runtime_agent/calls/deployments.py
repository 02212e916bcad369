"""Joins each model of the live release to its endpoint and its health."""

import math
import threading
import time
import weakref
from collections.abc import Hashable, Iterable

import msgspec

from runtime_agent.calls.balancer import Balancer, EndpointUsage
from runtime_agent.calls.breaker import Breaker, Transition
from runtime_agent.calls.hooks import Hooks
from runtime_agent.calls.latency import LatencyWindow
from runtime_agent.calls.throttle import Throttle
from runtime_agent.calls.vendor_quota import VendorQuota
from runtime_agent.common import forks
from runtime_agent.common.background import log
from runtime_agent.formats.base import RequestSettings
from runtime_agent.formats.quirks import THOUGHT_SIGNATURE_HOSTS
from runtime_agent.limits.budget import OutputHistory
from runtime_agent.protocol.records import Attempt, BreakerChange, BreakerState
from runtime_agent.providers.endpoint import Endpoint, EndpointPool, EndpointsByProvider
from runtime_agent.routing import Arm
from runtime_agent.rules.pool import Model
from runtime_agent.rules.schema import SAMPLING_PARAMS


class Deployment(msgspec.Struct, frozen=True, weakref=True):
    """An endpoint, an upstream model and call settings, with the health of that combination."""

    endpoint: Endpoint | None  # None if the provider is unbound
    settings: RequestSettings
    breaker: Breaker
    throttle: Throttle
    latency: LatencyWindow
    output_history: OutputHistory
    vendor_quota: VendorQuota


class DeploymentPool(msgspec.Struct, frozen=True):
    """A model's deployment on each endpoint of a pool, in the order of the balancer's indexes."""

    balancer: Balancer
    deployments: tuple[Deployment, ...]
    # Stands for the model as a whole. `Agent.record` feeds it, since its caller names no endpoint.
    summary: Deployment


class Candidate(msgspec.Struct, frozen=True):
    """A model of the pool, with its name, rank and prices, and the deployment that serves it.

    With a `pool`, `deployment` is its summary until an endpoint has been selected.
    """

    model: Model
    deployment: Deployment
    pool: DeploymentPool | None = None


class DeploymentRegistry:
    """Identifies a deployment by the settings that affect a call, not by a model's name.

    So its health outlives a release that leaves them unchanged, and arms that differ in them do not share it.
    """

    def __init__(self, on_breaker: Hooks[BreakerChange]) -> None:
        self.endpoints: EndpointsByProvider | None = None  # None for an agent that only decides
        self.unbound_models: tuple[str, ...] = ()
        self.ignored_params: tuple[str, ...] = ()
        self.all_available_at = -math.inf  # from then on, no model is unbound, open or in cooldown
        self._blocked_until = -math.inf
        self._on_breaker = on_breaker
        self._candidates: dict[int, Candidate] = {}  # by the id of a Model, which the Candidate keeps alive
        self._deployments: weakref.WeakValueDictionary[Hashable, Deployment] = weakref.WeakValueDictionary()
        self._balancers: weakref.WeakValueDictionary[Hashable, Balancer] = weakref.WeakValueDictionary()
        self._usages: weakref.WeakValueDictionary[str, EndpointUsage] = weakref.WeakValueDictionary()
        self._lock = threading.RLock()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Replace the lock, which a thread of the parent may hold."""
        self._lock = threading.RLock()

    def get_candidate(self, model: Model) -> Candidate:
        """Return `model` with its deployment. The model may belong to a release that is no longer live."""
        return self._candidates.get(id(model)) or self._create_candidate(model)

    def set_arms(self, arms: Iterable[Arm]) -> None:
        """Rebuild the candidates after a change of release or of endpoints."""
        candidates = {
            id(model): self._create_candidate(model) for arm in arms for model in arm.rules.models.values()
        }
        self._candidates = candidates
        if self.endpoints is None:
            return
        unbound: set[str] = set()
        ignored: set[str] = set()
        for candidate in candidates.values():
            model, deployment = candidate.model, candidate.deployment
            if deployment.endpoint is None:
                unbound.add(model.name)
            else:
                ignored.update(
                    f"{model.name}.{name}" for name in model.params.keys() - deployment.settings.params.keys()
                )
        if new_names := sorted(unbound.difference(self.unbound_models)):
            log.warning("skipping models whose provider is not bound: %s", ", ".join(new_names))
        if new_names := sorted(ignored.difference(self.ignored_params)):
            log.warning("not sending params that no allow_params lists: %s", ", ".join(new_names))
        self.unbound_models, self.ignored_params = tuple(sorted(unbound)), tuple(sorted(ignored))
        self.all_available_at = math.inf if unbound else self._blocked_until

    def report_health_change(
        self,
        candidate: Candidate,
        arm: Arm,
        transition: Transition | None = None,
        last_attempt: Attempt | None = None,
    ) -> None:
        """Record that a deployment's cooldown began, or that its breaker made `transition`."""
        breaker, model = candidate.deployment.breaker, candidate.model
        self._blocked_until = max(
            self._blocked_until, breaker.open_until, candidate.deployment.throttle.cooldown_until
        )
        self.all_available_at = max(self.all_available_at, self._blocked_until)
        if not transition:
            return
        pool, deployment = candidate.pool, candidate.deployment
        if pool and deployment is not pool.summary:
            assert deployment.endpoint is not None
            self._emit_change(model, arm, transition, last_attempt, deployment.endpoint.id)
            active = (pool.deployments[index] for index in pool.balancer.active_indexes)
            states = [other.breaker.state for other in active if other is not deployment]
            transition = _get_best_state(transition[0], *states), _get_best_state(transition[1], *states)
        if transition[0] != transition[1]:
            self._emit_change(model, arm, transition, last_attempt, None)

    def _emit_change(
        self, model: Model, arm: Arm, transition: Transition, attempt: Attempt | None, endpoint_id: str | None
    ) -> None:
        previous, state = transition
        write_log = log.warning if previous == "closed" else log.info
        name = f"{model.name} on {endpoint_id}" if endpoint_id else model.name
        write_log("the breaker of %s (version %d) is %s", name, arm.version, state.replace("_", "-"))
        cause = (attempt.fault, attempt.status) if attempt and state == "open" else (None, None)
        self._on_breaker.emit_event(
            BreakerChange(
                time.time(),
                model.name,
                model.provider,
                arm.version,
                arm.canary,
                *transition,
                *cause,
                endpoint_id,
            )
        )

    def _create_candidate(self, model: Model) -> Candidate:
        binding = (self.endpoints or {}).get(model.provider)
        if not isinstance(binding, EndpointPool):
            return Candidate(model, self._get_deployment(model, binding))
        endpoints = [member.endpoint for member in binding.members]
        deployments = tuple(self._get_deployment(model, endpoint) for endpoint in endpoints)
        summary = deployments[0]
        if len(deployments) > 1:
            allow_params = frozenset.intersection(*(endpoint.allow_params for endpoint in endpoints))
            summary = self._get_deployment(model, Endpoint(allow_params=allow_params, apis=binding.apis))
        return Candidate(
            model, summary, DeploymentPool(self._get_balancer(model.provider, binding), deployments, summary)
        )

    def _get_balancer(self, provider: str, pool: EndpointPool) -> Balancer:
        with self._lock:
            if (balancer := self._balancers.get((provider, pool))) is None:
                names = (
                    f"endpoint/{provider}/{member.endpoint.id}/{member.endpoint.address.base_url}"
                    for member in pool.members
                )
                usages = [self._usages.setdefault(name, EndpointUsage(name)) for name in names]
                balancer = self._balancers[provider, pool] = Balancer(pool, usages)
        return balancer

    def _get_deployment(self, model: Model, endpoint: Endpoint | None) -> Deployment:
        allowed_params = SAMPLING_PARAMS | endpoint.allow_params if endpoint else SAMPLING_PARAMS
        settings = RequestSettings(
            model.model,
            {name: value for name, value in model.params.items() if name in allowed_params},
            model.max_tokens_field,
            model.fallback_prompt,
            endpoint is not None and endpoint.stream_usage,
            model.provider,
            model.max_output_tokens,
            endpoint is not None
            and any(host in endpoint.address.base_url for host in THOUGHT_SIGNATURE_HOSTS),
        )
        identity = (
            endpoint,
            model.kind,
            model.timeout_ms,
            model.max_retries,
            model.breaker,
            msgspec.json.encode(settings, order="sorted"),
        )
        with self._lock:
            deployment = self._deployments.get(identity)
            if deployment is None:
                deployment = Deployment(
                    endpoint,
                    settings,
                    Breaker(model.breaker),
                    Throttle(),
                    LatencyWindow(),
                    OutputHistory(),
                    VendorQuota(),
                )
                self._deployments[identity] = deployment
        return deployment


def _get_best_state(*states: BreakerState) -> BreakerState:
    """Return the state of a model whose endpoints are in `states`."""
    return "closed" if "closed" in states else "half_open" if "half_open" in states else "open"
