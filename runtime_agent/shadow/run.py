"""Compares the draft's answer with stable's, for one sampled request at a time."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from runtime_agent.calls.deployments import DeploymentRegistry
from runtime_agent.calls.reply import Reply
from runtime_agent.errors import RequestRefused, UnsupportedError
from runtime_agent.formats.base import Request
from runtime_agent.formats.json_body import decode_object
from runtime_agent.formats.neutral import Prompt
from runtime_agent.formats.translation import FORMATS
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.shadow import FAILED_REASON, PairCounts, PairResult
from runtime_agent.protocol.shards import SegmentClassifier
from runtime_agent.routing import Decision, decide_route
from runtime_agent.routing.task_text import get_task_text
from runtime_agent.rules.pool import Model
from runtime_agent.shadow.allowance import Allowance
from runtime_agent.shadow.answers import Answer, read_task
from runtime_agent.shadow.capacity import has_spare_capacity
from runtime_agent.shadow.comparison import check_pair
from runtime_agent.shadow.judge import Judge, estimate_judge_input
from runtime_agent.shadow.model_calls import ModelCaller, ModelResult, build_result
from runtime_agent.shadow.pairs import PAIR_FORMAT, Pair, count_pair, list_messages

_INPUT_MARGIN = 1.5  # for another tokenizer
_JUDGE_CALLS = 4  # both orders, and a control
_MIN_JUDGE_OUTPUT_TOKENS = 500


class SampledCall(NamedTuple):
    """A live call that has ended. Both bodies are copies, since the caller may change its own.

    `reply` is None if stable's first choice failed.
    """

    rule: str  # the draft's
    decision: Decision
    request: Request  # with no body
    request_body: bytes
    reply: Reply | None  # with no body
    reply_body: bytes


class ShadowServices(NamedTuple):
    """What a run uses of its agent."""

    caller: ModelCaller
    live_registry: DeploymentRegistry
    live_ledger: SpendLedger
    request_report: Callable[[], None]
    save_pair: Callable[[Pair], None] | None


class _SkippedError(Exception):
    """The request is not compared, for the reason in the first argument."""


class ShadowRun:
    """The shadow stage of one release."""

    def __init__(self, release: CompiledRelease, allowance: Allowance, services: ShadowServices) -> None:
        assert release.shadow is not None
        self.stage = release.shadow
        self.sequence = release.sequence
        self.allowance = allowance
        self.classifier = SegmentClassifier(release.stable.rules, self.stage.arm.rules)
        self.is_ended = False
        self._services = services
        self._judge_arm = (
            release.stable if self.stage.judge in release.stable.rules.models else self.stage.arm
        )
        self._judge_model = self._judge_arm.rules.models.get(self.stage.judge)
        self._judge = Judge(self._judge_model.context_window if self._judge_model else None)
        self._judge_output_tokens = _MIN_JUDGE_OUTPUT_TOKENS  # the most so far
        self._draft_output_tokens = 0  # likewise; a reasoning model may use many times stable's

    async def compare_call(self, call: SampledCall) -> PairCounts | None:
        """Return the counts of `call`, or None if the draft gives it the same model and settings."""
        counts = PairCounts()
        try:
            request = _rebuild_request(call)
            task, decision = read_task(request), self._decide_route(call, request)
            stable_model = call.decision.arm.rules.models[call.decision.model]
            if decision and _get_model(decision).answer_settings == stable_model.answer_settings:
                return None
            if call.reply is None:
                counts.add_result(PairResult(None, FAILED_REASON))
                return counts
            stable = build_result(
                request, msgspec.structs.replace(call.reply, body=decode_object(call.reply_body))
            )
            await self._compare_answers(call, request, task, decision, stable, counts)
        except UnsupportedError:
            counts.skipped["unsupported"] = 1
        except _SkippedError as skip:
            counts.skipped[skip.args[0]] = 1
        return counts

    def _decide_route(self, call: SampledCall, request: Request) -> Decision | None:
        """Return None if the draft refuses the request."""
        try:
            return decide_route(self.stage.arm, call.decision.features, request.get_routing_view())
        except RequestRefused:
            return None

    async def _compare_answers(
        self,
        call: SampledCall,
        request: Request,
        task: Prompt,
        decision: Decision | None,
        stable: ModelResult,
        counts: PairCounts,
    ) -> None:
        judge_results: list[ModelResult] = []
        draft = ModelResult("", Answer(failure="refused"), error="the draft refuses the request")
        reserved = await self._reserve_cost(decision, stable) if decision else 0.0
        try:
            if decision:
                draft = await self._services.caller.call_model(request, decision, decision.model)
                self._draft_output_tokens = max(self._draft_output_tokens, draft.output_tokens)
            if draft.answer.failure == "unsupported":
                raise _SkippedError("unsupported")
            if draft.retry_after_s or draft.answer.failure == "local":
                raise _SkippedError("capacity")
            if (result := check_pair(task, stable.answer, draft.answer)) is None:
                assert decision is not None
                criteria = call.decision.route.criteria or decision.route.criteria
                ask_judge = partial(self._ask_judge, judge_results)
                result = await self._judge.compare_answers(
                    ask_judge, task, stable.answer, draft.answer, criteria
                )
        finally:
            judge_cost = sum(judged.cost or 0 for judged in judge_results)
            self.allowance.settle_amount(reserved, (draft.cost or 0) + judge_cost)
        if result.outcome is None and any(judged.retry_after_s for judged in judge_results):
            counts.draft_cost, counts.judge_cost = draft.cost or 0, judge_cost
            raise _SkippedError("capacity")  # a rate limit is no fault of the judge
        count_pair(counts, stable, draft, result, judge_cost)
        if save_pair := self._services.save_pair:
            save_pair(
                Pair(
                    pair_format=PAIR_FORMAT,
                    time=time.time(),
                    rule=call.rule,
                    intent=call.decision.features.intent,
                    prompt=get_task_text(request.get_routing_view()),
                    messages=list_messages(task),
                    stable=stable,
                    draft=draft,
                    result=result,
                    judge=self.stage.judge,
                    judge_cost=judge_cost,
                    currency=self.stage.arm.rules.currency,
                )
            )

    async def _reserve_cost(self, decision: Decision, stable: ModelResult) -> float:
        """Wait for a grant that covers a generous estimate of the pair, and return that estimate."""
        services, model, judge_model = self._services, _get_model(decision), self._judge_model
        if judge_model is None or not services.caller.can_call(judge_model):
            raise _SkippedError("judge_unbound")
        if not services.caller.can_call(model):
            raise _SkippedError("unbound")
        if not decision.arm.disabled_models.isdisjoint((model.name, judge_model.name)):
            raise _SkippedError("disabled")
        input_tokens = _INPUT_MARGIN * max(stable.input_tokens, decision.features.est_input_tokens or 0)
        likely_output_tokens = 2 * stable.output_tokens
        output_tokens = model.estimate_output_tokens(
            decision.features.est_output_tokens,
            max(likely_output_tokens, self._draft_output_tokens, decision.arm.rules.assumed_output_tokens),
        )
        judge_input_tokens = estimate_judge_input(input_tokens, likely_output_tokens)
        judge_cost = judge_model.compute_cost(judge_input_tokens, self._judge_output_tokens)
        amount = (model.compute_cost(input_tokens, output_tokens) or 0) + _JUDGE_CALLS * (judge_cost or 0)
        if not all(
            has_spare_capacity(services.live_registry, services.live_ledger, m) for m in (model, judge_model)
        ):
            raise _SkippedError("capacity")
        if self.is_ended or not await self.allowance.reserve_amount(amount, services.request_report):
            raise _SkippedError("spending_cap")
        return amount

    async def _ask_judge(self, results: list[ModelResult], body: dict[str, Any]) -> str | None:
        assert self._judge_model is not None
        if self.is_ended:
            return None
        results.append(
            result := await self._services.caller.call_judge(body, self._judge_arm, self._judge_model)
        )
        self._judge_output_tokens = max(self._judge_output_tokens, result.output_tokens)
        return None if result.answer.failure else result.answer.text


def _get_model(decision: Decision) -> Model:
    return decision.arm.rules.models[decision.model]


def _rebuild_request(call: SampledCall) -> Request:
    """Return the caller's request, not streamed, and with nothing stored at the provider."""
    body, format_name = decode_object(call.request_body), call.request.format.name
    for name in ("stream", "stream_options", "store"):
        body.pop(name, None)
    if format_name == "responses":
        body["store"] = False
    request = FORMATS[format_name].parse_request(body, False)
    request.headers, request.input_tokens = call.request.headers, call.request.input_tokens
    return request
