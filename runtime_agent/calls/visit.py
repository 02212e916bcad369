"""One call's attempts on one model, and what they say about the model's health."""

from collections.abc import Callable

from runtime_agent.calls.breaker import Permit, Transition
from runtime_agent.calls.call_log import CallLog
from runtime_agent.calls.chain import ModelChain
from runtime_agent.calls.deployments import Candidate
from runtime_agent.calls.pool_cursor import PoolCursor
from runtime_agent.calls.retry_policy import compute_retry_delay_s, get_retry_policy
from runtime_agent.errors import AttemptFault
from runtime_agent.formats.base import BodyOptions, Request, Usage
from runtime_agent.formats.openai_errors import find_request_id
from runtime_agent.formats.quirks import REQUEST_ID_HEADERS
from runtime_agent.formats.rate_limits import HEADER_PATTERN
from runtime_agent.transport.interfaces import Exchange, OutboundRequest, compile_header_pattern

_ID_HEADERS = compile_header_pattern(*REQUEST_ID_HEADERS)
_POOL_HEADERS = compile_header_pattern(*REQUEST_ID_HEADERS, HEADER_PATTERN)


class ModelVisit:
    """Holds a breaker permit from the first attempt on one endpoint of a model to the last."""

    def __init__(
        self,
        candidate: Candidate,
        permit: Permit,
        request: Request,
        chain: ModelChain,
        log: CallLog,
        cursor: PoolCursor | None = None,
    ) -> None:
        self.candidate = candidate
        self.permit = permit
        self.cursor = cursor
        # It stands for the model as a whole, where `candidate` is one endpoint of a pool.
        self._chain_candidate = cursor.candidate if cursor else candidate
        adapter = chain.get_adapter(self._chain_candidate)
        assert not isinstance(adapter, str)
        self.adapter = adapter
        self._request = request
        self._chain = chain
        self._log = log
        self.delay_s = 0.0  # before the next attempt
        self.retry_count = 0
        self.is_ended = False
        self.is_healthy: bool | None = None  # the result to report to the breaker
        self.sent_at: float | None = None  # None unless an attempt is running
        self.waiting_since: float | None = None  # None unless we are waiting for the provider
        self.attempt_deadline = 0.0  # this attempt's share of the call's deadline
        self.is_deadline_bound = False  # whether the deadline, not the model's timeout, limits this wait
        self._request_id: str | None = None  # the provider's, of the running attempt
        self._response_id: object = None
        self._has_headers = False  # whether the running attempt's have been read
        self._needs_new_connection = False
        self._omits_budget_limit = False
        self._keeps_reasoning = True
        self._repaired_fields: frozenset[str] = frozenset()

    def start_attempt(self, now: float) -> OutboundRequest | None:
        """Reserve the attempt's cost and return its request, or None if the budget cannot cover it."""
        request, budget = self._request, self._chain.budget
        model, deployment = self.candidate.model, self.candidate.deployment
        output_limit = model.get_output_limit(request.output_limit)
        if budget:
            history = self._chain_candidate.deployment.output_history
            if not budget.reserve_cost(model, output_limit is not None, history):
                return None
            if not self._omits_budget_limit:
                output_limit = output_limit or budget.output_limit
        adapter, endpoint = self.adapter, deployment.endpoint
        assert endpoint is not None
        is_home = self._keeps_reasoning and self._chain.is_home_provider(self.candidate)
        options = BodyOptions(output_limit, self._log.is_weaker(model), self._keeps_reasoning, is_home)
        body = adapter.build_body(request, deployment.settings, options)
        if request.encoded_fields:
            request.reuse_encoded_fields(body)
        path, headers = adapter.path + request.path_suffix, adapter.get_headers(request)
        outbound = endpoint.build_request(adapter.name, path, headers, body, request.streamed)
        outbound.attempt_number = len(self._log.attempts) + 1
        outbound.needs_new_connection = self._needs_new_connection
        self.sent_at = self.waiting_since = now
        self._request_id = self._response_id = None
        self._has_headers = False
        return outbound

    def record_response(self, exchange: Exchange, response_id: object, clock: Callable[[], float]) -> None:
        """Keep the provider's ids of the running attempt, and apply its rate-limit headers once."""
        self._response_id = response_id
        if self._has_headers:
            return
        self._has_headers = True
        if headers := exchange.find_headers(_POOL_HEADERS if self.cursor else _ID_HEADERS):
            self._request_id = find_request_id(headers)
            if self.cursor:
                self.cursor.record_headers(headers, clock())

    def record_first_output(self, now: float) -> None:
        """Record a stream's first output, which shows that the model is up."""
        assert self.sent_at is not None
        deployment = self.candidate.deployment
        deployment.latency.add_sample((now - self.sent_at) * 1000, True, now)
        if now < deployment.throttle.active_until:
            deployment.throttle.record_accepted(self.permit.sequence)
        if self.permit.probe_generation is not None:
            self._report_transition(deployment.breaker.pass_probe(self.permit, now))

    def end_answered_attempt(self, usage: Usage, fault: AttemptFault | None, now: float) -> None:
        """End an attempt that got a reply. `fault` is set if a content filter stopped it."""
        deployment, latency_ms = self.candidate.deployment, self._end_attempt(usage, fault, now)
        if not self._request.streamed:
            deployment.latency.add_sample(latency_ms, False, now)
        if now < deployment.throttle.active_until:
            deployment.throttle.record_accepted(self.permit.sequence)
        if self._chain.budget:
            history = self._chain_candidate.deployment.output_history
            history.add_sample(usage.output_tokens // self._request.choice_count)
        self.is_healthy = True

    def end_failed_attempt(self, fault: AttemptFault, usage: Usage | None, now: float) -> AttemptFault:
        """End an attempt that failed, and return its fault: `deadline` if that caused the timeout."""
        # Its frames refer to it, and that cycle would keep the request until the next garbage collection.
        fault.__traceback__ = fault.__context__ = None
        deployment, streamed, is_timeout = (
            self.candidate.deployment,
            self._request.streamed,
            fault.kind == "timeout",
        )
        if is_timeout and self.is_deadline_bound:
            fault = AttemptFault("deadline")
        if usage is None and fault.kind in ("timeout", "deadline", "cancelled"):
            # We stopped waiting while the model was processing the request, so it likely bills the input.
            usage = Usage(self._request.input_tokens, estimated=True)
        silence_s = 0.0 if self.waiting_since is None else now - self.waiting_since
        latency_ms = self._end_attempt(usage, fault, now)
        if fault.kind in ("deadline", "cancelled"):
            if deployment.latency.is_abnormal_silence(silence_s, streamed):
                self.is_healthy = False
            elif self._log.stream_reply:
                self.is_healthy = True
        elif get_retry_policy(fault).counts_as_failure:
            self.is_healthy = False
        if is_timeout and self._log.first_output_ms is None:
            deployment.latency.add_lower_bound(latency_ms, streamed, now)
        if fault.kind == "throttled":
            wait_s, recent_count = (
                compute_retry_delay_s(fault, self.retry_count),
                deployment.breaker.count_recent_requests(now),
            )
            deployment.throttle.record_throttled(self.permit.sequence, wait_s, recent_count, now)
            self._chain.registry.report_health_change(self.candidate, self._chain.decision.arm)
        return fault

    def prepare_resend(self, fault: AttemptFault) -> bool:
        """Remove the cause of a fault that is ours to remove, and return whether there was one.

        Each cause is removed once, and the resend does not use up a retry.
        """
        if fault.is_stale_connection and not self._needs_new_connection:
            self._needs_new_connection, self.is_healthy = True, None
            return True
        if names := fault.field_repairs.keys() - self._repaired_fields:
            self._repaired_fields |= names
            field_repairs = self.candidate.deployment.settings.field_repairs
            for name in names:
                field_repairs[name] = replacement = fault.field_repairs[name]
                field_repairs.pop(replacement or "", None)
            return True
        if fault.rejects_reasoning and self._keeps_reasoning:
            self._keeps_reasoning = False
            return True
        budget = self._chain.budget
        has_budget_limit = budget and budget.output_limit and not self._omits_budget_limit
        if has_budget_limit and fault.kind in ("bad_request", "context_overflow"):
            # The limit may be above the model's own, which then keeps the reply within the budget.
            self._omits_budget_limit = True
            return True
        return False

    def end(self, now: float) -> None:
        """Release the permit, and any reservation of an attempt that was never sent. It is idempotent."""
        if self.is_ended:
            return
        self.is_ended, self.sent_at = True, None
        chain, breaker = self._chain, self.candidate.deployment.breaker
        if chain.budget:
            chain.budget.settle_cost(0.0)
        if self.cursor and self.cursor.running is not None:
            self.cursor.release_capacity(is_sent=False)
        traits = chain.get_traits(None if self.is_healthy is False else breaker)
        if transition := breaker.release_permit(self.permit, self.is_healthy, traits, now):
            self._report_transition(transition)

    def _end_attempt(self, usage: Usage | None, fault: AttemptFault | None, now: float) -> float:
        assert self.sent_at is not None
        sent_at, latency_ms, self.sent_at = self.sent_at, (now - self.sent_at) * 1000, None
        if self.cursor:
            self.cursor.release_capacity(usage)
        cost = self._log.add_attempt(
            self.candidate, sent_at, latency_ms, usage, fault, self._request_id, self._response_id
        )
        if self._chain.budget:
            self._chain.budget.settle_cost(cost)
        return latency_ms

    def _report_transition(self, transition: Transition | None) -> None:
        chain, attempts = self._chain, self._log.attempts
        chain.registry.report_health_change(
            self.candidate, chain.decision.arm, transition, attempts[-1] if attempts else None
        )
