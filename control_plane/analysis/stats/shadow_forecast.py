"""Estimates the cost and duration of a shadow run from recent traffic, and sizes its spending cap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from control_plane.analysis.stats.forecast import format_duration
from control_plane.analysis.stats.reasons import join_sentences
from control_plane.common.text_format import format_cost
from runtime_agent.common.messages import Message
from runtime_agent.errors import RequestRefused
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.routing import Arm, decide_route
from runtime_agent.rules import RuleSet
from runtime_agent.rules.pool import Model
from runtime_agent.rules.schema import quote_value

TYPICAL_PAIRS = 1500
DEFAULT_CAP = 20.0
_CAP_FACTOR = 2
_MIN_CAP = 1.0  # an agent reserves far more than a pair costs, so a smaller cap could stall a run
_CANDIDATE_PERCENTS = (10, 25, 50)
_TARGET_DURATION_S = 3600
_JUDGE_CALLS_PER_PAIR = 2.2  # both orders, and a control for one pair in ten
_JUDGE_PROMPT_TOKENS, _JUDGE_OUTPUT_TOKENS, _MAX_JUDGE_TEXT_TOKENS = 200, 150, 15_000


@dataclass(frozen=True)
class ShadowForecast:
    """A shadow run's settings, with the cost and the time of a typical verdict. Null means unknown."""

    percent: float
    judge: str
    cap: float
    cost: float | None
    duration_s: float | None
    summary: str


def forecast_shadow(
    stable: RuleSet,
    draft: RuleSet,
    judge: Model,
    samples: Sequence[RequestSample],
    period_s: float,
    percent: float | None = None,
    cap: float | None = None,
) -> ShadowForecast:
    """Forecast a shadow run from the `samples` of `period_s`, choosing `percent` and `cap` if None."""
    pairs = list(_iter_pair_costs(stable, draft, judge, samples))
    total_weight = sum(weight for weight, _ in pairs)
    cost = duration_s = None
    if total_weight:
        full_duration_s = TYPICAL_PAIRS * period_s / total_weight
        percent = percent or next(
            (share for share in _CANDIDATE_PERCENTS if full_duration_s * 100 / share <= _TARGET_DURATION_S),
            100,
        )
        duration_s = full_duration_s * 100 / percent
        if all(pair_cost is not None for _, pair_cost in pairs):
            cost = (
                TYPICAL_PAIRS * sum(weight * (pair_cost or 0) for weight, pair_cost in pairs) / total_weight
            )
    percent = percent or 100
    cap = cap or (max(_MIN_CAP, float(f"{_CAP_FACTOR * cost:.2g}")) if cost else DEFAULT_CAP)
    sentences: list[str] = [describe_shadow(percent, judge.name, cap, draft.currency)]
    if duration_s is None:
        sentences.append(Message("No recent request would be compared, so its cost and time are unknown."))
    else:
        sentences.append(
            Message(
                "A typical verdict takes %(count)s pairs and about %(duration)s. Estimated cost: %(cost)s.",
                count=f"{TYPICAL_PAIRS:,}",
                duration=format_duration(duration_s),
                cost=format_cost(cost, draft.currency),
            )
        )
    return ShadowForecast(percent, judge.name, cap, cost, duration_s, join_sentences(sentences))


def describe_shadow(percent: float, judge: str, cap: float, currency: str) -> Message:
    """Return the sentence that states a shadow run's settings."""
    return Message(
        "The shadow run compares %(percent)g%% of the requests that change model, with %(judge)s as the "
        "judge, and spends at most %(cap)s.",
        percent=percent,
        judge=quote_value(judge),
        cap=format_cost(cap, currency),
    )


def _iter_pair_costs(
    stable: RuleSet, draft: RuleSet, judge: Model, samples: Sequence[RequestSample]
) -> Iterator[tuple[float, float | None]]:
    """Yield the weight and the pair's cost of each sample that a shadow run would compare."""
    arms = Arm(stable), Arm(draft)
    for index, sample in enumerate(samples, 1):
        keyed_sample = msgspec.structs.replace(sample, key=sample.key or index)
        try:
            before, after = (decide_route(arm, keyed_sample) for arm in arms)
        except RequestRefused:
            continue
        model = draft.models[after.model]
        if (
            before.irreversible
            or after.irreversible
            or model.answer_settings == stable.models[before.model].answer_settings
        ):
            continue
        input_tokens = sample.input_tokens or sample.est_input_tokens or 0
        output_tokens = sample.output_tokens or sample.est_output_tokens or draft.assumed_output_tokens
        text_tokens = min(input_tokens + 2 * output_tokens, _MAX_JUDGE_TEXT_TOKENS)
        draft_cost = model.compute_cost(input_tokens, output_tokens)
        judge_cost = judge.compute_cost(_JUDGE_PROMPT_TOKENS + text_tokens, _JUDGE_OUTPUT_TOKENS)
        if draft_cost is None or judge_cost is None:
            yield sample.weight, None
        else:
            yield sample.weight, draft_cost + _JUDGE_CALLS_PER_PAIR * judge_cost
