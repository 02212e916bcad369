"""Breakers, budgets and records for a service that calls the models itself."""

import time
from collections.abc import Callable

import msgspec

from runtime_agent.calls.chain import ModelChain, build_traits
from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.calls.recorder import CallRecorder
from runtime_agent.errors import FaultKind, RequestRefused
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.records import Attempt, CallRecord, SkippedModel, SkipReason
from runtime_agent.routing import Decision

_MAX_AMOUNT = 100_000_000


class ExternalCalls:
    """The implementation of `Agent.route` and `Agent.record`."""

    def __init__(
        self,
        registry: DeploymentRegistry,
        ledger: SpendLedger,
        recorder: CallRecorder,
        clock: Callable[[], float],
    ) -> None:
        self._registry = registry
        self._ledger = ledger
        self._recorder = recorder
        self._clock = clock

    def filter_chain(self, decision: Decision) -> Decision:
        """Drop the models that a call would skip. If that is all of them, drop only the forbidden ones.

        Raises `Unavailable` if each model is disabled or unaffordable.
        """
        route, now = decision.route, self._clock()
        has_limits = route.budget or route.max_latency_ms or decision.features.latency_budget_ms is not None
        if not (has_limits or decision.arm.disabled_models) and now >= self._registry.all_available_at:
            return decision
        chain = ModelChain(self._registry, self._ledger, decision)
        reasons = {
            candidate.model.name: chain.get_skip_reason(index, now)
            for index, candidate in enumerate(chain.candidates)
        }
        names = [name for name, reason in reasons.items() if reason is None]
        names = names or [name for name, reason in reasons.items() if reason not in ("budget", "disabled")]
        if not names:
            error = chain.build_unavailable_error({}, {}, now)
            error.skipped = (
                *(
                    SkippedModel(name, "unsupported", str(detail))
                    for name, detail in decision.unsupported_models.items()
                ),
                *(SkippedModel(name, reason) for name, reason in reasons.items() if reason),
            )
            self._recorder.record_rejection(decision, "failed")
            raise error
        return msgspec.structs.replace(decision, chain=tuple(names))

    def record_call(
        self,
        decision: Decision,
        model_name: str,
        ok: bool,
        latency_ms: float,
        input_tokens: int | None,
        output_tokens: int | None,
        cached_tokens: int,
    ) -> str:
        """Apply a call's result to the breaker, the latency and the budget, and return its reply id."""
        arm, budget, features = decision.arm, decision.route.budget, decision.features
        if (model := arm.rules.models.get(model_name)) is None:
            raise RequestRefused(f"version {arm.version} has no model named {model_name!r}")
        is_estimated = ok and (input_tokens is None or output_tokens is None)
        if input_tokens is None:
            input_tokens = round(features.est_input_tokens or 0) if ok else 0
        if output_tokens is None:
            output_tokens = round(features.est_output_tokens or arm.rules.assumed_output_tokens) if ok else 0
        _check_amounts(
            latency_ms=latency_ms,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cached_tokens=cached_tokens,
        )
        cached_tokens = round(min(cached_tokens, input_tokens))
        input_tokens, output_tokens = round(input_tokens), round(output_tokens)

        is_billed = ok or input_tokens or output_tokens
        cost = model.compute_cost(input_tokens, output_tokens, cached_tokens) if is_billed else 0.0
        if cost and budget and budget.per_day is not None:
            self._ledger.get_account(decision.rule).settle_amount(arm, 0.0, cost)

        now, candidate = self._clock(), self._registry.get_candidate(model)
        attempt = Attempt(
            model_name,
            None if ok else "reported",
            latency_ms,
            None,
            None,
            input_tokens,
            cached_tokens,
            output_tokens,
            cost,
        )
        breaker, traits = candidate.deployment.breaker, build_traits(features, has_attachments=False)
        permit, on_acquire = breaker.acquire_permit(traits, now)
        on_release = None if permit is None else breaker.release_permit(permit, ok, traits, now)
        for transition in filter(None, (on_acquire, on_release)):
            self._registry.report_health_change(candidate, arm, transition, attempt)
        if ok:
            candidate.deployment.latency.add_sample(latency_ms, False, now)

        is_fallback = ok and model_name != decision.first_choice
        record = CallRecord(
            self._recorder.create_id(decision, model_name if ok else None),
            time.time(),
            decision,
            model_name if ok else None,
            "answered" if ok else "failed",
            (attempt,),
            latency_ms,
            input_tokens,
            cached_tokens,
            output_tokens,
            cost,
            self._get_fallback_reason(decision, now) if is_fallback else None,
            is_fallback and not model.is_at_least_as_strong(arm.rules.models[decision.first_choice]),
            usage_estimated=is_estimated,
            routed_before=True,
        )
        self._recorder.record_call(record)
        return record.id

    def _get_fallback_reason(self, decision: Decision, now: float) -> FaultKind | SkipReason:
        first_choice, features = decision.first_choice, decision.features
        if first_choice == decision.chain[0]:
            return "reported"
        if first_choice in decision.arm.disabled_models:
            return "disabled"
        if first_choice in decision.unsupported_models:
            return "unsupported"
        model = decision.arm.rules.models[first_choice]
        if not model.can_fit(features.est_input_tokens or 0, features.est_output_tokens):
            return "context_window"
        unfiltered = msgspec.structs.replace(
            decision, chain=tuple(dict.fromkeys((first_choice, *decision.chain)))
        )
        chain = ModelChain(self._registry, self._ledger, unfiltered)
        return "budget" if chain.deferred_names else chain.get_skip_reason(0, now) or "reported"


def _check_amounts(**amounts: object) -> None:
    for name, value in amounts.items():
        if not (isinstance(value, int | float) and 0 <= value <= _MAX_AMOUNT):
            raise RequestRefused(f"{name} must be a number from 0 to {_MAX_AMOUNT:,}, got {value!r}")
