"""Applies the limits of a gateway key to a call."""

import math
from collections.abc import Callable

from runtime_agent.calls.call import MAX_WAIT_WITH_NO_FALLBACK_S, Call
from runtime_agent.limits.budget import CostRange, RequestBudget
from runtime_agent.limits.key_limits import Admission, Demand, KeyLimiter, LimitExceededError
from runtime_agent.protocol.keys import Caller
from runtime_agent.protocol.records import CallRecord
from runtime_agent.telemetry.attribution import compute_priced_cost
from runtime_agent.transport.interfaces import Transport

_FIRST_POLL_S = 0.02
_MAX_POLL_S = 0.25


class CallGate:
    """Admits one call, and settles its reservations when its record arrives."""

    __slots__ = ("_admission", "_caller", "_on_record")

    def __init__(self, caller: Caller, on_record: Callable[[CallRecord], None] | None) -> None:
        self._caller = caller
        self._on_record = on_record
        self._admission: Admission | None = None

    async def admit_call(self, call: Call, limiter: KeyLimiter, transport: Transport) -> None:
        """Raise `LimitExceededError` unless `call` fits. Other calls' reservations make it wait a while."""
        caller, chain, cost = self._caller, call.chain, None
        if caller.key.budgets or caller.team_budgets:
            chain.budget = chain.budget or RequestBudget(
                limiter.ledger, chain.decision, call.request.choice_count
            )
            cost = _estimate_cost(call, chain.budget)
        demand = Demand(*_estimate_tokens(call), cost) if caller.key.tpm else Demand(cost=cost)
        deadline, delay_s = min(call.clock() + MAX_WAIT_WITH_NO_FALLBACK_S, call.deadline), _FIRST_POLL_S
        while self._admission is None:
            try:
                self._admission = limiter.admit_request(caller, demand)
            except LimitExceededError as error:
                if not error.is_reserved or call.clock() + 2 * delay_s > deadline:
                    error.currency = chain.decision.arm.rules.currency
                    raise
                await transport.sleep(delay_s)
                delay_s = min(2 * delay_s, _MAX_POLL_S)
        if chain.budget and self._admission.amount is not None:
            chain.budget.max_attempt_cost = self._admission.amount

    def settle_call(self, record: CallRecord) -> None:
        """Charge the call's tokens and priced attempts, and pass `record` on."""
        if self._admission and (record.attempts or record.outcome == "template"):
            token_count = math.ceil(record.input_tokens + record.output_tokens)
            self._admission.settle_usage(token_count, compute_priced_cost(record))
        elif self._admission:
            self._admission.cancel()
        if self._on_record:
            self._on_record(record)


def has_limits(caller: Caller) -> bool:
    """Whether the key or its team has any limit."""
    return bool(caller.key.rpm or caller.key.tpm or caller.key.budgets or caller.team_budgets)


def _estimate_tokens(call: Call) -> tuple[int, int]:
    """Return the tokens that the request states, and those with an assumed reply if it states no limit."""
    request, decision = call.request, call.chain.decision
    if request.format.kind == "embedding":
        return request.input_tokens, request.input_tokens
    rules = decision.arm.rules
    output_tokens = rules.models[decision.model].estimate_output_tokens(
        request.output_limit, rules.assumed_output_tokens
    )
    total = request.input_tokens + math.ceil(output_tokens) * request.choice_count
    return total if request.output_limit else request.input_tokens, total


def _estimate_cost(call: Call, budget: RequestBudget) -> CostRange:
    """Return the estimate of the first model with a price, and the largest costs in the chain."""
    estimate, likely, longest = None, 0.0, 0.0
    for candidate in call.chain.candidates:
        if (model := candidate.model).is_paid:
            has_output_limit = model.get_output_limit(call.request.output_limit) is not None
            cost = budget.compute_cost_range(model, has_output_limit, candidate.deployment.output_history)
            estimate = cost.estimate if estimate is None else estimate
            likely, longest = max(likely, cost.likely), max(longest, cost.longest)
    return CostRange(estimate or 0.0, likely, longest)
