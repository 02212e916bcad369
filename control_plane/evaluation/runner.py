"""Runs the planned cases concurrently, within the providers' limits."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from control_plane.evaluation.plan import EvalPlan, PlannedCase
from runtime_agent.errors import GearplaneError
from runtime_agent.protocol.shadow import JUDGE_REASON, PairResult
from runtime_agent.routing import Decision
from runtime_agent.routing.task_text import get_task_text
from runtime_agent.shadow.answers import Answer
from runtime_agent.shadow.comparison import EXPECTED_REASON, check_pair
from runtime_agent.shadow.judge import Judge
from runtime_agent.shadow.model_calls import ModelCaller, ModelResult
from runtime_agent.shadow.pairs import PAIR_FORMAT, Pair, list_messages

MAX_RATE_LIMIT_WAIT_S = 900.0
MAX_CONSECUTIVE_FAILURES = 20


class EvalStoppedError(GearplaneError):
    """The run cannot usefully go on. The pairs so far are saved."""


class EvalRunner:
    """Passes each finished pair to `on_pair`. `spent` is the cost of this run's calls."""

    def __init__(
        self,
        plan: EvalPlan,
        caller: ModelCaller,
        max_cost: float | None,
        on_pair: Callable[[Pair], None],
    ) -> None:
        self.spent = 0.0
        self.judge_error: str | None = None
        self._plan = plan
        self._caller = caller
        self._max_cost = max_cost
        self._on_pair = on_pair
        self._judge = Judge(plan.judge.model.context_window if plan.judge else None)
        self._failure_counts = Counter[tuple[str, str]]()
        self._stop_cause: str | None = None

    async def run_cases(self, cases: list[PlannedCase], saved: dict[str, Pair], concurrency: int) -> None:
        """Run `cases`, reusing the answers in `saved`, by digest. Raises `EvalStoppedError`."""
        remaining = iter(cases)
        await asyncio.gather(*(self._run_worker(remaining, saved) for _ in range(concurrency)))
        if self._stop_cause and next(remaining, None):
            raise EvalStoppedError(self._stop_cause)

    async def _run_worker(self, cases: Iterator[PlannedCase], saved: dict[str, Pair]) -> None:
        while not self._stop_cause and (planned := next(cases, None)):
            self._on_pair(await self._run_case(planned, saved.get(planned.digest)))

    async def _run_case(self, planned: PlannedCase, saved: Pair | None) -> Pair:
        case, expected, judge_costs = planned.case, planned.case.expected, list[float]()
        stable, draft = await asyncio.gather(
            self._get_result("stable", planned, planned.stable, saved.stable if saved else None),
            self._get_result("draft", planned, planned.draft, saved.draft if saved else None),
        )
        result = check_pair(case.task, stable.answer, draft.answer, expected.is_met_by if expected else None)
        if result is None and self._plan.judge:
            result = await self._judge.compare_answers(
                partial(self._ask_judge, judge_costs),
                case.task,
                stable.answer,
                draft.answer,
                planned.criteria,
                expected.reference if expected else None,
            )
        return Pair(
            pair_format=PAIR_FORMAT,
            time=time.time(),
            rule=planned.rule,
            intent=case.features.intent,
            prompt=get_task_text(case.request.get_routing_view()),
            messages=list_messages(case.task),
            stable=stable,
            draft=draft,
            result=result
            or (PairResult("tie", EXPECTED_REASON) if expected else PairResult(None, JUDGE_REASON)),
            judge=self._plan.judge_name,
            judge_cost=sum(judge_costs),
            currency=self._plan.currency,
            case=case.name,
            digest=planned.digest,
            expected=msgspec.to_builtins(expected),
            is_stable_right=expected.is_met_by(stable.answer) if expected else None,
            is_draft_right=expected.is_met_by(draft.answer) if expected else None,
        )

    async def _get_result(
        self, role: str, planned: PlannedCase, decision: Decision | str, saved: ModelResult | None
    ) -> ModelResult:
        if isinstance(decision, str):
            return ModelResult("", Answer(failure="refused"), error=decision)
        if saved and not saved.answer.failure:
            return saved
        request = planned.case.request
        return await self._call_model(
            role, partial(self._caller.call_model, request, decision, decision.model)
        )

    async def _ask_judge(self, costs: list[float], body: dict[str, Any]) -> str | None:
        assert self._plan.judge is not None
        result = await self._call_model("judge", partial(self._caller.call_judge, body, *self._plan.judge))
        costs.append(result.cost or 0)
        self.judge_error = result.error or self.judge_error
        return None if result.answer.failure else result.answer.text

    async def _call_model(self, role: str, call: Callable[[], Awaitable[ModelResult]]) -> ModelResult:
        """Wait out rate limits, which say nothing about quality."""
        deadline = time.monotonic() + MAX_RATE_LIMIT_WAIT_S
        while (result := await call()).retry_after_s and not self._stop_cause:
            if time.monotonic() + result.retry_after_s > deadline:
                break
            await asyncio.sleep(result.retry_after_s)
        self.spent += result.cost or 0
        key = role, result.model
        self._failure_counts[key] = self._failure_counts[key] + 1 if result.answer.failure else 0
        if self._failure_counts[key] >= MAX_CONSECUTIVE_FAILURES:
            self._stop_cause = (
                f"the {role} model {result.model!r} failed {MAX_CONSECUTIVE_FAILURES} calls in a row"
                + f": {result.error}"
            )
        elif self._max_cost is not None and self.spent >= self._max_cost:
            self._stop_cause = f"the run has spent its --max-cost of {self._max_cost:g}"
        return result
