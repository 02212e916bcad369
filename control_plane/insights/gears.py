"""Requests that were probably routed to the wrong gear, with their signals, for tuning weights."""

from typing import Literal

from pydantic import Field

from control_plane.common.views import View
from control_plane.insights.periods import TimeWindow
from control_plane.releases import release_log
from control_plane.request_log.queries import NO_INTENT, RequestFilters, list_scores
from control_plane.telemetry.rollups import SEPARATOR
from control_plane.versions import store
from runtime_agent.protocol.stats import OVERFLOW_NAME, CallStats, ScoreGroup


class SignalMeans(View):
    """The mean score and signals of a group of scored requests."""

    count: int
    score: float
    complexity: float
    tools: float
    length: float
    reasoning: float
    open_ended: float


class SuspectedMisroute(View):
    """Requests of one rule and intent that were probably routed to the wrong gear."""

    kind: Literal["fast_rated_bad", "slow_with_low_score"]
    rule: str
    intent: str
    requests: int
    """All the requests that this rule and intent routed to that gear."""
    doubted: SignalMeans
    rated_good: SignalMeans | None
    """The same gear's requests rated good. A signal that is higher in `doubted` needs more weight."""
    stored_count: int = 0
    """How many of the doubted requests the request log still has."""
    request_filters: dict[str, str] = Field(default_factory=dict)
    """The query of `GET .../requests` that lists them."""


class MisrouteReport(View):
    """The suspected misroutes of a period. `more` counts those omitted."""

    doubts: list[SuspectedMisroute]
    """Most frequent first."""
    more: int
    geared_requests: int


def find_suspected_misroutes(window: TimeWindow, limit: int = 50) -> MisrouteReport:
    """Return up to `limit` groups of fast-gear requests rated bad or slow-gear requests with low scores."""
    groups, misroutes = window.query_totals("gearing"), []
    for name, stats in groups.items():
        if name == OVERFLOW_NAME:
            continue
        gear, rule, intent = name.split(SEPARATOR, 2)
        if suspected_means := _compute_signal_means(stats, "bad" if gear == "fast" else "low"):
            misroutes.append(
                SuspectedMisroute(
                    kind="fast_rated_bad" if gear == "fast" else "slow_with_low_score",
                    rule=rule,
                    intent=intent,
                    requests=stats.requests,
                    doubted=suspected_means,
                    rated_good=_compute_signal_means(stats, "good") if gear == "fast" else None,
                )
            )
    misroutes.sort(key=lambda misroute: -misroute.doubted.count)
    requests = sum(stats.requests for stats in groups.values())
    return MisrouteReport(
        doubts=_link_requests(window, misroutes[:limit]),
        more=len(misroutes[limit:]),
        geared_requests=requests,
    )


def _link_requests(window: TimeWindow, misroutes: list[SuspectedMisroute]) -> list[SuspectedMisroute]:
    session, namespace = window.session, window.namespace
    if not (misroutes and (live := release_log.get_live_release(session, namespace))):
        return misroutes
    routes = store.load_version_config(live.stable).rules.routes
    low_thresholds = {route.name: route.gears.low for route in routes if route.gears}
    bounds = {"since": window.start_time.isoformat(), "until": window.end_time.isoformat()}
    filters_by_kind = {
        "fast_rated_bad": {"gear": "fast", "rated": "bad"} | bounds,
        "slow_with_low_score": {"gear": "slow"} | bounds,
    }
    scores_by_kind = {
        kind: list_scores(session, namespace, RequestFilters.model_validate(filters_by_kind[kind]))
        for kind in {misroute.kind for misroute in misroutes}
    }
    linked = []
    for misroute in misroutes:
        # A rule that no longer has gears has no threshold, so the mean of its doubted scores is used.
        max_score = low_thresholds.get(misroute.rule, min(1, misroute.doubted.score))
        if misroute.kind == "fast_rated_bad":
            max_score = 1  # excludes only the requests with no score
        scores = scores_by_kind[misroute.kind].get((misroute.rule, misroute.intent), ())
        filters = {"rule": misroute.rule, "intent": misroute.intent or NO_INTENT, "max_score": str(max_score)}
        update = {
            "stored_count": sum(score <= max_score for score in scores),
            "request_filters": filters | filters_by_kind[misroute.kind],
        }
        linked.append(misroute.model_copy(update=update))
    return linked


def _compute_signal_means(stats: CallStats, group: ScoreGroup) -> SignalMeans | None:
    count, *sums = stats.scores.get(group, [0])
    if count < 1:
        return None
    means = [round(count), *(round(total / count, 3) for total in sums)]
    return SignalMeans.model_validate(dict(zip(SignalMeans.model_fields, means, strict=True)))
