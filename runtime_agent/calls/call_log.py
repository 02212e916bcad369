"""Accumulates what happens in one call, and turns it into the reply and the record."""

import time
from itertools import takewhile

import msgspec

from runtime_agent.calls.context import CallContext
from runtime_agent.calls.deployments import Candidate
from runtime_agent.calls.errors import CallFailed, describe_attempt
from runtime_agent.calls.recorder import CallRecorder
from runtime_agent.calls.reply import Reply
from runtime_agent.errors import AttemptFault, FaultKind
from runtime_agent.formats.base import TEMPLATE_MODEL, ParsedReply, Request, Usage
from runtime_agent.protocol.records import Attempt, CallOutcome, CallRecord, SkippedModel, SkipReason
from runtime_agent.providers.endpoint import Endpoint
from runtime_agent.routing import Decision
from runtime_agent.rules.pool import Model

_NO_USAGE = Usage()
_MAX_MESSAGE_LENGTH = 1000


class CallLog:
    """The attempts, skips, tokens and cost of one call. It makes no decisions."""

    __slots__ = (
        "_context",
        "_cost",
        "_decision",
        "_recorder",
        "_request",
        "_started_at",
        "_usage",
        "attempts",
        "first_output_ms",
        "is_finished",
        "is_truncated",
        "skipped",
        "stream_reply",
    )

    def __init__(
        self,
        recorder: CallRecorder,
        decision: Decision,
        request: Request,
        started_at: float,
        context: CallContext,
    ) -> None:
        self.attempts: tuple[Attempt, ...] = ()
        self.skipped: tuple[SkippedModel, ...] = ()
        self.first_output_ms: float | None = None
        self.stream_reply: Reply | None = None  # set once the caller has received a stream's first output
        self.is_finished = False
        self.is_truncated: bool | None = None  # set with the reply that the caller receives
        self._context = context
        self._recorder = recorder
        self._decision = decision
        self._request = request
        self._started_at = started_at
        self._usage = _NO_USAGE
        self._cost: float | None = 0.0
        if decision.first_choice in decision.arm.disabled_models:
            self.add_skip(decision.first_choice, "disabled")
        elif decision.chain[0] != decision.first_choice:
            detail = decision.unsupported_models.get(decision.first_choice)
            self.add_skip(decision.first_choice, "unsupported" if detail else "context_window", detail)

    def add_skip(self, model_name: str, reason: SkipReason, detail: str | None = None) -> None:
        """Record that a model of the chain was skipped."""
        if (skip := SkippedModel(model_name, reason, detail and str(detail))) not in self.skipped:
            self.skipped += (skip,)

    def remove_skip(self, model_name: str) -> None:
        """Forget that a model was skipped, because it is called after all."""
        self.skipped = tuple(skip for skip in self.skipped if skip.model != model_name)

    def add_unsupported_skips(self, next_model: str | None = None) -> None:
        """Record the models that lack a capability and precede `next_model` in the route's chain, or all."""
        decision = self._decision
        if unsupported_models := decision.unsupported_models:
            for name in takewhile(
                lambda name: name != next_model, decision.route.chains[decision.first_choice].models
            ):
                if name in unsupported_models and name not in decision.arm.disabled_models:
                    self.add_skip(name, "unsupported", unsupported_models[name])

    def add_attempt(
        self,
        candidate: Candidate,
        sent_at: float,
        latency_ms: float,
        usage: Usage | None,
        fault: AttemptFault | None,
        request_id: str | None,
        response_id: object,
    ) -> float:
        """Record an attempt that has ended. Return its cost, or 0 if the model has no price."""
        model, endpoint = candidate.model, candidate.deployment.endpoint
        assert endpoint is not None
        cost: float | None = 0.0
        if usage is None:
            usage = _NO_USAGE
        else:
            cost = model.compute_cost(
                usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens
            )
            self._cost = None if cost is None or self._cost is None else self._cost + cost
            self._usage = usage if self._usage is _NO_USAGE else self._usage + usage
        attempt = Attempt(
            model.name,
            None,
            latency_ms,
            200,
            None,
            usage.input_tokens,
            usage.cached_tokens,
            usage.output_tokens,
            cost,
            None,
            request_id and endpoint.sanitize_id(request_id),
            usage.cache_write_tokens,
            endpoint.id,
            (sent_at - self._started_at) * 1000,
            endpoint.sanitize_id(response_id),
        )
        if fault:
            attempt = _add_fault(attempt, fault, endpoint)
            if fault.kind != "cancelled":
                self._recorder.log_fault(model.name, fault.kind, describe_attempt(attempt))
        self.attempts += (attempt,)
        return cost or 0.0

    def reject_last_attempt(self, detail: str | None) -> None:
        """Mark the last attempt as rejected by the caller's `validate`. `detail` is set if that raised."""
        attempt = msgspec.structs.replace(self.attempts[-1], fault="invalid", detail=detail)
        self.attempts = (*self.attempts[:-1], attempt)
        if detail:
            self._recorder.log_fault(attempt.model, "invalid", describe_attempt(attempt))

    def log_local_fault(self, cause: str) -> None:
        """Log a failure that is this process's, and no model's."""
        self._recorder.log_fault(None, "local", cause)

    def record_first_output(self, now: float) -> None:
        """Record the time from the start of the call to a stream's first output."""
        self.first_output_ms = (now - self._started_at) * 1000

    def is_weaker(self, model: Model) -> bool:
        """Whether `model` is not known to rank as high as the first choice."""
        first_choice = self._decision.first_choice
        return model.name != first_choice and not model.is_at_least_as_strong(
            self._decision.arm.rules.models[first_choice]
        )

    def build_reply(self, parsed: ParsedReply, model: Model | None, is_complete: bool = True) -> Reply:
        """Return the caller's reply. `model` is None for a template. An incomplete reply has no cost."""
        decision, name = self._decision, model.name if model else None
        return Reply(
            self._get_id(name),
            parsed.text,
            parsed.body,
            name or TEMPLATE_MODEL,
            model is None or self.is_weaker(model),
            None if name == decision.first_choice else self._get_fallback_reason(),
            self._cost if is_complete else None,
            self._usage,
            self.attempts,
            self.skipped,
            decision,
        )

    def finish_with_error(
        self, error: CallFailed, outcome: CallOutcome, model_name: str | None, now: float
    ) -> None:
        """Fill in the id, attempts and skips of `error`, and publish the record."""
        error.attempts, error.skipped = self.attempts, self.skipped
        error.id = self.finish(outcome, model_name, now)

    def finish(
        self, outcome: CallOutcome, model_name: str | None, now: float, reply: Reply | None = None
    ) -> str:
        """Publish the call's record, and return its id."""
        self.is_finished = True
        reply, usage = reply or self.stream_reply, self._usage
        record = CallRecord(
            reply.id if reply else self._get_id(model_name),
            time.time(),
            self._decision,
            model_name,
            outcome,
            self.attempts,
            (now - self._started_at) * 1000,
            usage.input_tokens,
            usage.cached_tokens,
            usage.output_tokens,
            self._cost,
            reply.fallback_reason if reply else None,
            reply.degraded if reply else False,
            self.skipped,
            usage.estimated,
            self.first_output_ms,
            self._request.format.kind,
            truncated=self.is_truncated,
            caller=self._context.caller,
        )
        self._recorder.record_call(record, self._request, self._context, reply)
        return record.id

    def _get_id(self, model_name: str | None) -> str:
        return (
            self.stream_reply.id
            if self.stream_reply
            else self._recorder.create_id(self._decision, model_name)
        )

    def _get_fallback_reason(self) -> FaultKind | SkipReason | None:
        first_choice = self._decision.first_choice
        reasons: list[FaultKind | SkipReason | None] = ["deadline"]
        reasons += [skip.reason for skip in self.skipped if skip.model == first_choice]
        reasons += [attempt.fault for attempt in self.attempts if attempt.model == first_choice]
        return reasons[-1]


def _add_fault(attempt: Attempt, fault: AttemptFault, endpoint: Endpoint) -> Attempt:
    return msgspec.structs.replace(
        attempt,
        fault=fault.kind,
        status=fault.status,
        detail=fault.detail,
        message=fault.message and endpoint.redact_secrets(fault.message)[:_MAX_MESSAGE_LENGTH],
        request_id=endpoint.sanitize_id(fault.request_id) or attempt.request_id,
    )
