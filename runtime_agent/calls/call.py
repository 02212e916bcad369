"""The attempt policy: which model is tried next, for how long, and what its result leads to. No I/O."""

import math
from collections.abc import Callable
from inspect import isawaitable

import msgspec

from runtime_agent.calls.call_log import CallLog
from runtime_agent.calls.chain import ModelChain
from runtime_agent.calls.context import NO_CONTEXT, CallContext
from runtime_agent.calls.deployments import Candidate
from runtime_agent.calls.errors import CallFailed, ProviderRefused, StreamBroken
from runtime_agent.calls.pool_cursor import PoolCursor
from runtime_agent.calls.recorder import CallRecorder
from runtime_agent.calls.reply import Reply
from runtime_agent.calls.retry_policy import compute_retry_delay_s, get_retry_policy
from runtime_agent.calls.visit import ModelVisit
from runtime_agent.errors import AttemptFault, RequestRefused, ResourceExhaustedError
from runtime_agent.formats.base import Adapter, ParsedReply, Request, Usage
from runtime_agent.protocol.records import CallOutcome, SkipReason
from runtime_agent.providers.endpoint import Endpoint
from runtime_agent.routing.decisions import create_unsupported_error
from runtime_agent.transport.interfaces import Exchange, OutboundRequest

DEFAULT_DEADLINE_MS = 600_000
MAX_RETRY_DELAY_S = 2.0
MAX_WAIT_WITH_NO_FALLBACK_S = 10.0

MAX_DEADLINE_MS = 10**9
_TIMEOUT_TOLERANCE = 0.999  # half of the default deadline is slightly less than the default timeout
_RESERVATION_POLL_S = 0.25
_MIN_CAPACITY_POLL_S = 0.01
_MAX_CAPACITY_POLL_S = 0.1
_REFUSALS = ("bad_request", "content_filter", "context_overflow")

type Validator = Callable[[Reply], object]


class PlannedAttempt(msgspec.Struct):
    """One request for the driver to send."""

    endpoint: Endpoint
    request: OutboundRequest
    timeout_s: float
    adapter: Adapter


class Call:
    """One call's progress along its chain.

    A driver calls `plan_attempt`, sends the request, and reports with `record_reply` or `record_fault`.
    It ends the call with `handle_exhaustion` (no attempt remains), `break_stream` or `cancel`.
    """

    _visit: ModelVisit  # the current one, or else the last

    def __init__(
        self,
        request: Request,
        chain: ModelChain,
        recorder: CallRecorder,
        clock: Callable[[], float],
        deadline_ms: float | None = None,
        validate: Validator | None = None,
        context: CallContext = NO_CONTEXT,
    ) -> None:
        if deadline_ms is None:
            deadline_ms = DEFAULT_DEADLINE_MS
        elif not (isinstance(deadline_ms, int | float) and 0 <= deadline_ms <= MAX_DEADLINE_MS):
            raise RequestRefused(
                f"deadline_ms must be a number from 0 to {MAX_DEADLINE_MS:,}, got {deadline_ms!r}"
            )
        now = clock()
        self.request = request
        self.validate = validate
        self.clock = clock
        self.deadline = now + deadline_ms / 1000
        self.log = CallLog(recorder, chain.decision, request, now, context)
        self.chain = chain
        self._has_visit = False
        self._index = -1
        self._faults: tuple[tuple[Candidate, AttemptFault], ...] = ()
        self._local_cause: str | None = None
        self._reservation_wait_s = 0.0
        self._capacity_wait_s = 0.0  # in total, while every endpoint is at its limit
        self._due_cursors: tuple[PoolCursor, ...] = ()  # pools to select from before the chain continues
        self._full_cursors: tuple[PoolCursor, ...] = ()  # pools that had no capacity
        for name in chain.deferred_names:
            self.log.add_skip(name, "budget")

    @property
    def pool_endpoint_id(self) -> str | None:
        """The id of the last endpoint visited, if it belongs to a pool."""
        candidate = self._visit.candidate if self._has_visit else None
        if not (candidate and candidate.pool and (endpoint := candidate.deployment.endpoint)):
            return None
        is_only_limited = len(candidate.pool.deployments) == 1 and endpoint.id == candidate.model.provider
        return None if is_only_limited else endpoint.id

    def plan_attempt(self) -> PlannedAttempt | float | None:
        """Return a request to send, seconds to sleep before asking again, or None if no attempt remains."""
        now = self.clock()
        while now < self.deadline and (
            (self._has_visit and not self._visit.is_ended) or self._start_next_visit(now)
        ):
            visit = self._visit
            if visit.delay_s:
                delay_s, visit.delay_s = visit.delay_s, 0.0
                return delay_s
            model, endpoint = visit.candidate.model, visit.candidate.deployment.endpoint
            if (cursor := visit.cursor) and cursor.running is None and not cursor.reacquire_capacity(now):
                self._leave_endpoint(cursor, now)
                continue
            if (outbound := visit.start_attempt(now)) is None:
                self.log.add_skip(model.name, "budget")
                visit.end(now)
                continue
            timeout_s, remaining_s = model.timeout_ms / 1000, self.deadline - now
            needs_split = self.validate or 2 * timeout_s * _TIMEOUT_TOLERANCE > remaining_s
            if needs_split and (
                self.chain.has_fallback(self._index, now)
                or (cursor and cursor.has_alternative(now, remaining_s / 2))
            ):
                remaining_s /= 2
            visit.attempt_deadline = now + remaining_s
            visit.is_deadline_bound = remaining_s < timeout_s * _TIMEOUT_TOLERANCE
            assert endpoint is not None
            return PlannedAttempt(endpoint, outbound, min(remaining_s, timeout_s), visit.adapter)
        return self._plan_capacity_wait(now) or self._plan_reservation_wait(now)

    def record_response(self, exchange: Exchange, response_id: object) -> None:
        """Take the ids and the rate-limit headers of the running attempt from its open `exchange`."""
        self._visit.record_response(exchange, response_id, self.clock)

    def record_output(self) -> None:
        """Record a stream's first output."""
        visit, now = self._visit, self.clock()
        visit.waiting_since = None
        if visit.sent_at is not None:
            self.log.record_first_output(now)
            visit.record_first_output(now)

    def start_read(self) -> float:
        """Start waiting for more of a stream, and return the timeout in seconds."""
        visit = self._visit
        now = visit.waiting_since = self.clock()
        remaining_s, timeout_s = visit.attempt_deadline - now, visit.candidate.model.timeout_ms / 1000
        visit.is_deadline_bound = remaining_s < timeout_s
        return min(remaining_s, timeout_s)

    def end_read(self) -> None:
        """Stop waiting for the model. The time that the caller takes to read is not the model's silence."""
        self._visit.waiting_since = None

    def commit_stream(self) -> Reply:
        """Bind the call to the current model, and return what is known of the reply at its first output."""
        self._visit.attempt_deadline = self.deadline
        reply = self.log.build_reply(
            ParsedReply({}, "", Usage()), self._visit.candidate.model, is_complete=False
        )
        self.log.stream_reply = reply
        return reply

    def record_reply(self, parsed: ParsedReply) -> Reply | None:
        """End the call with this reply, or return None if it is unusable."""
        now, visit = self.clock(), self._visit
        fault = parsed.error or (AttemptFault(parsed.fault, status=200) if parsed.fault else None)
        if (
            fault
            and not self.log.stream_reply
            and (fault.kind != "content_filter" or self._can_bypass_filter(now))
        ):
            self.record_fault(fault, parsed.usage)
            return None
        visit.end_answered_attempt(parsed.usage, fault, now)
        reply = self.log.build_reply(parsed, visit.candidate.model)
        if self.validate and not fault and (rejection := _run_validator(self.validate, reply)):
            self.log.reject_last_attempt(rejection.detail)
            self._faults += ((visit.candidate, rejection),)
            self.log.first_output_ms = visit.is_healthy = None
            visit.end(now)
            return None
        visit.end(now)
        self.log.is_truncated = parsed.is_truncated
        self.log.finish("answered", reply.model, self.clock(), reply)
        return reply

    def record_fault(self, fault: AttemptFault, usage: Usage | None = None) -> None:
        """End the running attempt. Raises `ProviderRefused` if the fault ends the call."""
        now, visit, chain = self.clock(), self._visit, self.chain
        if isinstance(fault, ResourceExhaustedError):
            # Nothing was sent, and any other model would meet the same shortage.
            self._local_cause, self._index = fault.detail, len(chain.candidates)
            self._due_cursors = self._full_cursors = ()
            self.log.log_local_fault(str(fault.detail))
            visit.end(now)
            return
        fault = visit.end_failed_attempt(fault, usage, now)
        self._faults += ((visit.candidate, fault),)
        self.log.first_output_ms = None
        if not (get_retry_policy(fault).fall_back or self._can_bypass_filter(now)):
            raise self._build_refusal(visit.candidate, fault)
        if visit.prepare_resend(fault):
            return
        if fault.kind == "context_overflow":
            chain.overflowed_window = max(chain.overflowed_window, visit.candidate.model.context_window or 0)
        if visit.cursor and visit.cursor.record_fault(fault, self.deadline - now, now):
            self._leave_endpoint(visit.cursor, now)
            return
        delay_s = compute_retry_delay_s(fault, visit.retry_count)
        if self._can_retry(fault, delay_s, now):
            visit.retry_count += 1
            if visit.cursor:
                visit.cursor.retry_count = visit.retry_count
            visit.delay_s = delay_s
        else:
            visit.end(now)

    def break_stream(self, fault: AttemptFault, usage: Usage | None) -> StreamBroken:
        """End a stream whose output has begun, and which therefore cannot move to another model."""
        fault = self._visit.end_failed_attempt(fault, usage, self.clock())
        error = StreamBroken("The model's reply broke off before its end.")
        error.retryable, error.__cause__ = get_retry_policy(fault).is_transient, fault.__cause__
        return self._finish_with_error(error, "failed", self._visit.candidate.model.name)

    def cancel(self, usage: Usage | None = None) -> None:
        """End a call whose caller has gone. It does nothing to a finished call."""
        if self.log.is_finished:
            return
        now = self.clock()
        if self._has_visit and self._visit.sent_at is not None:
            self._visit.end_failed_attempt(AttemptFault("cancelled"), usage, now)
        self._end_visit(now)
        self.log.finish("cancelled", self.log.stream_reply.model if self.log.stream_reply else None, now)

    def handle_exhaustion(self) -> Reply:
        """Return the route's template when no model has answered, or raise."""
        now, decision, request = self.clock(), self.chain.decision, self.request
        self._end_visit(now)
        self.log.add_unsupported_skips()
        last_faults = {candidate.model.name: (candidate, fault) for candidate, fault in self._faults}
        faults = {name: fault for name, (_, fault) in last_faults.items()}
        causes = {fault.kind for fault in faults.values()} | {skip.reason for skip in self.log.skipped}
        has_tried_all = self._index + 1 >= len(self.chain.candidates) and not self._local_cause
        if has_tried_all and causes - {"context_window"} == {"unsupported"}:
            self.log.finish("refused", None, now)
            raise create_unsupported_error(
                decision.rule, {skip.model: skip.detail for skip in self.log.skipped}
            )
        causes -= {"context_window", "unbound", "unsupported", "disabled"}
        if faults and has_tried_all and causes <= {*_REFUSALS, "budget", "latency"}:
            # Prefer the first choice's own refusal. Of overflows, the last is the largest window's.
            refusals = [pair for pair in last_faults.values() if pair[1].kind != "context_overflow"]
            raise self._build_refusal(*(refusals[0] if refusals else self._faults[-1]))
        template = decision.route.template if decision.allow_degraded else None
        if template and (parsed := request.format.build_template_reply(request, template)):
            reply = self.log.build_reply(parsed, None)
            self.log.finish("template", None, now, reply)
            return reply
        cursors = self._full_cursors + self._due_cursors
        waits_s = {c.candidate.model.name: c.wait_s for c in cursors if c.wait_s < math.inf}
        error = self.chain.build_unavailable_error(faults, waits_s, now)
        error.rate_limited, error.local_cause = causes == {"throttled"}, self._local_cause
        error.__cause__ = next(filter(None, (fault.__cause__ for fault in faults.values())), None)
        raise self._finish_with_error(error, "failed", None)

    def _start_next_visit(self, now: float) -> bool:
        chain = self.chain
        while self._due_cursors:
            cursor, self._due_cursors = self._due_cursors[0], self._due_cursors[1:]
            if self._start_pool_visit(cursor, now):
                return True
        while self._index + 1 < len(chain.candidates):
            self._index += 1
            candidate = chain.candidates[self._index]
            if chain.decision.required_capabilities:
                self.log.add_unsupported_skips(candidate.model.name)
            reason, delay_s = chain.get_skip_reason(self._index, now), 0.0
            if candidate.pool:
                if reason in (None, "throttled"):
                    if self._start_pool_visit(
                        PoolCursor(candidate, candidate.pool, self.request, chain), now
                    ):
                        return True
                    continue
            elif now < candidate.deployment.throttle.active_until:
                reason, delay_s = self._apply_throttle(candidate, reason, now)
            if reason is None and (permit := chain.acquire_permit(candidate, now)) is not None:
                self._visit = ModelVisit(candidate, permit, self.request, chain, self.log)
                self._visit.delay_s, self._has_visit = delay_s, True
                return True
            detail = str(chain.get_adapter(candidate)) if reason == "unsupported" else None
            self.log.add_skip(candidate.model.name, reason or "breaker_open", detail)
        return False

    def _start_pool_visit(self, cursor: PoolCursor, now: float) -> bool:
        model_name = cursor.candidate.model.name
        if selection := cursor.select_endpoint(self._index, now):
            self._visit = ModelVisit(*selection, self.request, self.chain, self.log, cursor)
            self._visit.retry_count, self._has_visit = cursor.retry_count, True
            if self._capacity_wait_s:
                self.log.remove_skip(model_name)
            return True
        if is_full := cursor.wait_s < math.inf:
            self._full_cursors += (cursor,)
        if not cursor.has_failures:
            self.log.add_skip(model_name, "throttled" if is_full else "breaker_open")
        return False

    def _leave_endpoint(self, cursor: PoolCursor, now: float) -> None:
        """End the visit, and select another endpoint of its model next."""
        self._visit.end(now)
        self._due_cursors = (cursor, *self._due_cursors)

    def _plan_capacity_wait(self, now: float) -> float | None:
        """Return the time after which to select again from the pools that had no capacity, or None."""
        if not (cursors := self._full_cursors):
            return None
        waited_s = self._capacity_wait_s
        delay_s = max(_MIN_CAPACITY_POLL_S, min(cursor.wait_s for cursor in cursors))
        if any(cursor.is_polling for cursor in cursors):
            delay_s = min(delay_s, _MIN_CAPACITY_POLL_S + waited_s / 4, _MAX_CAPACITY_POLL_S)
        if waited_s + delay_s > MAX_WAIT_WITH_NO_FALLBACK_S or now + 2 * delay_s > self.deadline:
            return None
        self._capacity_wait_s += delay_s
        self._due_cursors, self._full_cursors = cursors, ()
        return delay_s

    def _apply_throttle(
        self, candidate: Candidate, reason: SkipReason | None, now: float
    ) -> tuple[SkipReason | None, float]:
        """Return the skip reason of a model that was throttled recently, and the delay before calling it."""
        throttle, has_fallback = candidate.deployment.throttle, self.chain.has_fallback(self._index, now)
        if reason is None:
            return None if throttle.admit_request(has_fallback, now) else "throttled", 0.0
        delay_s = throttle.cooldown_until - now
        is_short = delay_s <= MAX_WAIT_WITH_NO_FALLBACK_S and now + delay_s < self.deadline
        return (None, delay_s) if reason == "throttled" and is_short and not has_fallback else (reason, 0.0)

    def _plan_reservation_wait(self, now: float) -> float | None:
        """Restart the chain shortly, if only other calls' reservations left no model affordable."""
        budget = self.chain.budget
        if (
            budget is None
            or self.log.attempts
            or self._local_cause
            or "reserved" not in budget.blocks.values()
        ):
            return None
        self._reservation_wait_s += _RESERVATION_POLL_S
        if (
            self._reservation_wait_s > MAX_WAIT_WITH_NO_FALLBACK_S
            or now + 2 * _RESERVATION_POLL_S > self.deadline
        ):
            return None
        self._index = -1
        budget.discard_snapshot()
        return _RESERVATION_POLL_S

    def _end_visit(self, now: float) -> None:
        if self._has_visit:
            self._visit.end(now)

    def _can_bypass_filter(self, now: float) -> bool:
        return self.chain.decision.route.fallback_on_filter and self.chain.has_fallback(self._index, now)

    def _can_retry(self, fault: AttemptFault, delay_s: float, now: float) -> bool:
        visit, chain, remaining_s = self._visit, self.chain, self.deadline - now
        if not get_retry_policy(fault).retry or visit.retry_count >= visit.candidate.model.max_retries:
            return False
        if visit.permit.probe_generation is not None or chain.is_breaker_blocking(
            visit.candidate.deployment, now
        ):
            return False
        if not chain.has_fallback(self._index, now):
            return delay_s <= MAX_WAIT_WITH_NO_FALLBACK_S and delay_s < remaining_s
        if fault.kind == "timeout" or visit.candidate.deployment.breaker.has_failed_predecessor(visit.permit):
            return False
        return delay_s <= MAX_RETRY_DELAY_S and delay_s < remaining_s / 2

    def _build_refusal(self, candidate: Candidate, fault: AttemptFault) -> ProviderRefused:
        endpoint = candidate.deployment.endpoint
        body = fault.body or {
            "error": {"message": "The provider's filter blocked the reply.", "code": fault.kind}
        }
        body = endpoint.redact_secrets(body) if endpoint else body
        error = ProviderRefused(str(body["error"].get("message") or fault.detail))
        error.model, error.body = candidate.model.name, body
        error.status = fault.status if fault.status and 400 <= fault.status < 500 else 400
        return self._finish_with_error(error, "refused", error.model)

    def _finish_with_error[Error: CallFailed](
        self, error: Error, outcome: CallOutcome, model_name: str | None
    ) -> Error:
        now = self.clock()
        self._end_visit(now)
        self.log.finish_with_error(error, outcome, model_name, now)
        return error


def _run_validator(validate: Validator, reply: Reply) -> AttemptFault | None:
    """Return the fault if `validate` rejects `reply`, by a false result or by an exception."""
    try:
        result = validate(reply)
        if not isawaitable(result):
            return None if result else AttemptFault("invalid")
    except Exception as error:
        # The exception's message may quote the reply, so only its type is recorded.
        fault = AttemptFault("invalid", f"invalid (validate raised {type(error).__name__})")
        fault.__cause__ = error
        return fault
    raise TypeError("validate must be a plain function, not a coroutine function")
