"""Estimates how long a harmless canary takes to be judged safe, from recent traffic."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from control_plane.analysis.stats.affected_rules import find_affected_rules
from control_plane.analysis.stats.intervals import RatioEstimate, compute_critical_value, compute_rate_bounds
from control_plane.analysis.stats.latency import SLOW_SHARE
from control_plane.analysis.stats.metrics import ALPHA, MIN_REQUESTS, MIN_SHARDS, TUNING_REQUESTS, Tolerances
from control_plane.analysis.stats.reasons import join_sentences
from runtime_agent.common.messages import Message
from runtime_agent.protocol.samples import RequestSample
from runtime_agent.protocol.shards import UNAFFECTED_SEGMENT, SegmentClassifier
from runtime_agent.protocol.stats import CallStats
from runtime_agent.rules import Config, RuleSet

DEFAULT_PERCENT = 5.0
_CANDIDATE_PERCENTS = (5, 10, 25, 50)
_DAY_S = 86_400
_MAX_DURATION_S = 30 * _DAY_S
_MIN_EXPECTED_KEYS = 1.5 * MIN_SHARDS  # keys are assigned at random, and some share a shard
# The arms of a harmless canary differ by chance. This many extra standard errors cover 4 canaries in 5.
_CHANCE_MARGIN = 0.85


@dataclass(frozen=True)
class VerdictForecast:
    """The time until a harmless canary at `percent` is judged safe. A duration is null if it exceeds 30 days.

    `suggested_percent` is the smallest usual share that takes at most a day, or else the fastest. It is null
    if `percent` is that fast, or if no share reaches a verdict.
    """

    percent: float
    duration_s: float | None
    suggested_percent: float | None
    suggested_duration_s: float | None
    summary: str


class _TrafficProfile(NamedTuple):
    """The traffic of one scope. The variances are those of cost, relative to its mean."""

    requests_per_s: float
    key_count: float
    request_variance: float
    key_variance: float  # the part that no number of requests reduces, for an arm with every key


def forecast_verdict(
    stable: Config,
    draft: Config,
    samples: Sequence[RequestSample],
    period_s: float,
    totals: CallStats,
    percent: float,
    tolerances: Tolerances,
) -> VerdictForecast:
    """Forecast a canary of `draft`. `samples` cover `period_s`, and `totals` gives stable's recent rates."""
    classifier = SegmentClassifier(stable.rules, draft.rules)
    affected = [sample for sample in samples if classifier.classify_request(sample) != UNAFFECTED_SEGMENT]
    scopes = [samples, affected] if affected or find_affected_rules(stable, draft) else [samples]
    profiles = [_build_profile(stable.rules, scope, period_s) for scope in scopes]
    calls = totals.calls or 1
    rates = {
        "failures": (totals.failed + totals.templates + totals.refused) / calls,
        "fallbacks": totals.fallbacks / calls,
        "slow": SLOW_SHARE,
    }
    durations = {
        share: max(_estimate_duration_s(profile, share / 100, rates, tolerances) for profile in profiles)
        for share in sorted({percent, *(share for share in _CANDIDATE_PERCENTS if share > percent)})
    }
    best = min(durations, key=lambda share: max(durations[share], _DAY_S))
    duration_s = durations[percent] if durations[percent] < math.inf else None
    suggested_percent, suggested_s = (None, None) if best == percent else (best, durations[best])
    summary = _describe_forecast(percent, duration_s, suggested_percent, suggested_s)
    return VerdictForecast(percent, duration_s, suggested_percent, suggested_s, summary)


def _build_profile(stable: RuleSet, samples: Sequence[RequestSample], period_s: float) -> _TrafficProfile:
    costs = []
    for sample in samples:
        route = stable.routes[stable.index.find_first_match(sample)]
        input_tokens = sample.input_tokens or sample.est_input_tokens or 0
        output_tokens = sample.output_tokens or sample.est_output_tokens or stable.assumed_output_tokens
        costs.append(stable.models[next(iter(route.chains))].compute_cost(input_tokens, output_tokens) or 0)
    total_weight = sum(sample.weight for sample in samples)
    total_cost = sum(sample.weight * cost for sample, cost in zip(samples, costs, strict=True))
    request_variance, residuals_by_key = 0.0, defaultdict[str, list[float]](list)
    for sample, cost in zip(samples, costs, strict=True):
        share = sample.weight / (total_weight or 1)
        deviation = cost * total_weight / total_cost - 1 if total_cost else 0.0
        request_variance += share * deviation**2
        residuals_by_key[str(sample.key).partition(".")[0]].append(share * deviation)
    # Only products of two different requests of one key, so that sampling noise is not counted.
    key_variance = sum(
        sum(values) ** 2 - math.sumprod(values, values) for values in residuals_by_key.values()
    )
    # The Chao1 estimator adds the keys that the sample missed.
    frequencies = Counter(map(len, residuals_by_key.values()))
    key_count = len(residuals_by_key) + frequencies[1] * (frequencies[1] - 1) / (2 * (frequencies[2] + 1))
    return _TrafficProfile(total_weight / period_s, key_count, request_variance, max(0, key_variance))


def _estimate_duration_s(
    profile: _TrafficProfile, share: float, rates: dict[str, float], tolerances: Tolerances
) -> float:
    """Return the seconds until every upper bound is within its tolerance, or infinity."""
    smaller_share, limits = min(share, 1 - share), tolerances.get_enabled()
    if profile.key_count * smaller_share < _MIN_EXPECTED_KEYS:
        return math.inf
    request_count = MIN_REQUESTS / smaller_share  # in both arms
    while request_count <= _MAX_DURATION_S * profile.requests_per_s:
        z_score = compute_critical_value(round(request_count * smaller_share), TUNING_REQUESTS, ALPHA)
        z_score += _CHANCE_MARGIN
        rises = {}
        for name, rate in rates.items():
            stable, canary = (
                RatioEstimate(rate, rate * (1 - rate) / count, weight=count)
                for count in (request_count * (1 - share), request_count * share)
            )
            rises[name] = compute_rate_bounds(stable, canary, z_score, z_score)[1]
        variance = profile.key_variance + profile.request_variance / request_count
        rises["cost"] = z_score * math.sqrt(
            variance * (1 / share + (1 + limits.get("cost", 0)) ** 2 / (1 - share))
        )
        if all(rise <= limits.get(name, math.inf) for name, rise in rises.items()):
            return request_count / profile.requests_per_s
        request_count *= 1.1
    return math.inf


def _describe_forecast(
    percent: float, duration_s: float | None, suggested_percent: float | None, suggested_s: float | None
) -> str:
    if duration_s is not None:
        estimate = Message(
            "At %(percent)g%%, a harmless canary needs about %(duration)s to be judged safe.",
            percent=percent,
            duration=format_duration(duration_s),
        )
    else:
        estimate = Message(
            "At %(percent)g%%, a canary is unlikely ever to be judged safe: too few users or requests reach "
            "the change.",
            percent=percent,
        )
    if suggested_s is not None:
        advice = Message(
            "Use %(percent)g%%, which needs about %(duration)s.",
            percent=suggested_percent,
            duration=format_duration(suggested_s),
        )
    elif duration_s is None:
        advice = Message("No other share is enough either. Widen the tolerances, or promote it yourself.")
    else:
        return estimate
    return join_sentences([estimate, advice])


def format_duration(duration_s: float) -> str:
    """Format `duration_s` in minutes, hours or days."""
    if duration_s < 2 * 3600:
        return Message("%(count)d min", count=math.ceil(duration_s / 60))
    if duration_s < 2 * _DAY_S:
        return Message("%(count)d hours", count=round(duration_s / 3600))
    return Message("%(count)d days", count=round(duration_s / _DAY_S))
