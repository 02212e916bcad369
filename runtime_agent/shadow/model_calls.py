"""Calls one model with no fallback, apart from live traffic's breakers, budgets and counters."""

import time
from collections.abc import Mapping
from typing import Any

import msgspec

from runtime_agent.calls.call import Call
from runtime_agent.calls.chain import ModelChain
from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.calls.driver import complete_call
from runtime_agent.calls.errors import CallFailed, Unavailable, describe_attempt
from runtime_agent.calls.hooks import Hooks
from runtime_agent.calls.recorder import CallRecorder
from runtime_agent.calls.reply import Reply
from runtime_agent.common.introspection import is_async_callable
from runtime_agent.formats.base import Request
from runtime_agent.formats.chat import CHAT
from runtime_agent.formats.tokens import estimate_input_tokens
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.providers.callables import CallableEndpoint
from runtime_agent.providers.endpoint import EndpointsByProvider
from runtime_agent.routing import Arm, Decision, Features
from runtime_agent.rules.pool import BreakerSettings, Model
from runtime_agent.shadow.answers import Answer, read_answer
from runtime_agent.telemetry.aggregator import Aggregator
from runtime_agent.transport.interfaces import Transport

# An open breaker would turn one short outage into hundreds of losses.
_NO_BREAKER = BreakerSettings(consecutive_failures=10**9, window_failures=10**9)


class ModelResult(msgspec.Struct, frozen=True, omit_defaults=True):
    """One model's answer to one request. `cost` sums its attempts, and is None if the model has no price."""

    model: str
    answer: Answer
    cost: float | None = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    latency_ms: float = 0.0
    error: str | None = None  # with the provider's message, so it must not leave the service
    retry_after_s: float | None = None  # set if a rate limit was all that failed


def build_result(request: Request, reply: Reply) -> ModelResult:
    """Return the result of a call that a model answered."""
    usage, answer = reply.usage, read_answer(request, reply.body)
    latency_ms = reply.attempts[-1].latency_ms
    return ModelResult(reply.model, answer, reply.cost, usage.input_tokens, usage.output_tokens, latency_ms)


class ModelCaller:
    """Has deployments of its own, so that no result of its calls reaches live traffic."""

    def __init__(self, transport: Transport, ledger: SpendLedger) -> None:
        self._transport = transport
        self._ledger = ledger
        self._registry = DeploymentRegistry(Hooks(()))
        self._recorder = CallRecorder(Aggregator(reporting=False), Hooks(()))
        self._arms: dict[int, tuple[Arm, Arm]] = {}  # by the id of the first, which the entry keeps alive

    def configure_deployments(self, endpoints: EndpointsByProvider, arms: tuple[Arm, ...]) -> None:
        """Set the endpoints, and the arms whose models may be called."""
        self._arms = {id(arm): (arm, _remove_breakers(arm)) for arm in arms}
        self._registry.endpoints = endpoints
        self._registry.set_arms(isolated for _, isolated in self._arms.values())

    def can_call(self, model: Model) -> bool:
        """Whether the model's provider is bound, and not to a coroutine function of another event loop."""
        binding = (self._registry.endpoints or {}).get(model.provider)
        return binding is not None and not (
            isinstance(binding, CallableEndpoint) and is_async_callable(binding.function)
        )

    async def call_model(self, request: Request, decision: Decision, model_name: str) -> ModelResult:
        """Send `request`, which must not be streamed, to one model of the decision's arm."""
        arm = (
            self._arms[id(decision.arm)][1]
            if id(decision.arm) in self._arms
            else _remove_breakers(decision.arm)
        )
        route = msgspec.structs.replace(
            decision.route, budget=None, template=None, max_latency_ms=None, fallback_on_filter=False
        )
        isolated = Decision((model_name,), model_name, None, None, None, decision.features, route, arm)
        chain = ModelChain(self._registry, self._ledger, isolated, request)
        try:
            reply = await complete_call(Call(request, chain, self._recorder, time.monotonic), self._transport)
        except CallFailed as error:
            return _describe_failure(model_name, error)
        return build_result(request, reply)

    async def call_judge(self, body: Mapping[str, Any], arm: Arm, model: Model) -> ModelResult:
        """Send the chat request `body` to `model`, which belongs to `arm`."""
        request = CHAT.parse_request(body, False)
        request.input_tokens = round(estimate_input_tokens(body))
        features = Features(est_input_tokens=request.input_tokens)
        decision = Decision((model.name,), model.name, None, None, None, features, arm.rules.routes[-1], arm)
        return await self.call_model(request, decision, model.name)


def _remove_breakers(arm: Arm) -> Arm:
    models = {
        name: msgspec.structs.replace(model, breaker=_NO_BREAKER) for name, model in arm.rules.models.items()
    }
    return msgspec.structs.replace(arm, rules=msgspec.structs.replace(arm.rules, models=models))


def _describe_failure(model_name: str, error: CallFailed) -> ModelResult:
    last = error.attempts[-1] if error.attempts else None
    failure = (last and last.fault) or (error.skipped and error.skipped[-1].reason) or "local"
    retry_after_s = None
    if isinstance(error, Unavailable) and error.rate_limited:
        retry_after_s = error.retry_after or 1.0
    return ModelResult(
        model_name,
        Answer(failure=failure),
        sum(attempt.cost or 0 for attempt in error.attempts),
        error=describe_attempt(last) if last else f"skipped ({failure})",
        retry_after_s=retry_after_s,
    )
