"""The translatable sentences that state a verdict's evidence."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce

from control_plane.analysis.stats.judgement import Cause, ScopeJudgement
from control_plane.analysis.stats.metrics import MetricComparison
from control_plane.common.text_format import format_cost, format_list, format_names, format_percent
from runtime_agent.common.messages import Message, join_with_and
from runtime_agent.rules.schema import quote_value

_METRIC_LABELS = {
    "failures": Message("the failure rate"),
    "fallbacks": Message("the fallback rate"),
    "slow": Message("the share of slow requests"),
    "cost": Message("the cost per request"),
    "bad_feedback": Message("the share of bad feedback"),
    "truncated": Message("the share of truncated replies"),
    "abandoned": Message("the share of abandoned streams"),
}

FEW_USERS_ADVICE = Message("A shadow run needs few users: publish with the stages shadow,100.")


def join_sentences(sentences: Iterable[str]) -> str:
    """Join one or more sentences, keeping each translatable."""
    return reduce(lambda left, right: Message("%(first)s %(second)s", first=left, second=right), sentences)


def describe_regression(scope: ScopeJudgement, currency: str) -> str:
    """Describe each metric that is worse in `scope`."""
    regressions = []
    for metric in (comparison for comparison in scope.metrics if comparison.verdict == "worse"):
        is_significant = metric.low is not None and metric.low > metric.limit
        increase = (
            Message("a rise of at least %(amount)s", amount=_format_increase(metric, metric.low, currency))
            if is_significant
            else Message("past the catastrophe limit")
        )
        regressions.append(
            Message(
                "%(metric)s is %(values)s (%(increase)s; %(limit)s is tolerated)",
                metric=_METRIC_LABELS[metric.name],
                values=_format_comparison(metric, currency),
                increase=increase,
                limit=_format_increase(metric, metric.limit, currency),
            )
        )
    return _describe_finding(scope, join_with_and(regressions))


def describe_undecided_scope(scope: ScopeJudgement, currency: str) -> str:
    """Describe the first metric that keeps `scope` from "safe"."""
    unsafe = [comparison for comparison in scope.metrics if comparison.verdict != "safe"]
    metric = min(unsafe, key=lambda comparison: comparison.verdict == "not measured")
    detail = metric.remark or Message(
        "%(values)s, and the rise may be up to %(amount)s; %(limit)s is tolerated",
        values=_format_comparison(metric, currency),
        amount=_format_increase(metric, metric.high, currency),
        limit=_format_increase(metric, metric.limit, currency),
    )
    return _describe_finding(
        scope,
        Message("%(metric)s is undecided: %(detail)s", metric=_METRIC_LABELS[metric.name], detail=detail),
    )


def describe_safe_scope(scope: ScopeJudgement) -> str:
    """State that `scope` is safe."""
    return _describe_finding(scope, Message("every measured metric is within its tolerance"))


def iter_gap_sentences(
    metrics: Sequence[str], rules: Sequence[str], budget_limited_count: int
) -> Iterator[str]:
    """Yield a sentence for the `metrics`, the `rules` and the calls that a verdict does not cover."""
    if metrics:
        yield Message(
            "Not measured: %(names)s.", names=format_list([_METRIC_LABELS[name] for name in metrics])
        )
    if rules:
        yield Message("Too little traffic reached %(names)s to tell.", names=format_names(rules))
    if budget_limited_count:
        yield Message(
            "Canary calls that a daily budget diverted, and that are not compared: %(count)s.",
            count=f"{budget_limited_count:,}",
        )


def iter_cause_sentences(cause: Cause) -> Iterator[str]:
    """Yield the sentences that name the rule, the model, the fault and the change of `cause`."""
    if cause.rule is not None and cause.models:
        yield Message(
            "The rule %(rule)s calls %(models)s.",
            rule=quote_value(cause.rule),
            models=format_names(cause.models),
        )
    if cause.fault:
        yield Message(
            "Most frequent fault of %(model)s: %(fault)s (%(count)s).",
            model=format_names(cause.models),
            fault=cause.fault,
            count=f"{cause.fault_count:,}",
        )
    if cause.changes:
        yield Message("The change: %(changes)s", changes=join_sentences(cause.changes))


def _describe_finding(scope: ScopeJudgement, finding: str) -> str:
    if scope.rule is not None:
        traffic = Message("the traffic that changes on the rule %(rule)s", rule=quote_value(scope.rule))
    elif scope.kind == "all":
        traffic = Message("all traffic")
    else:
        traffic = Message("the traffic that the change affects")
    return Message(
        "After %(count)s canary requests in %(traffic)s, %(finding)s.",
        count=f"{scope.canary_requests:,}",
        traffic=traffic,
        finding=finding,
    )


def _format_comparison(metric: MetricComparison, currency: str) -> str:
    format_value = partial(format_cost, currency=currency) if metric.name == "cost" else format_percent
    return Message(
        "%(canary)s against %(stable)s on stable",
        canary=format_value(metric.canary or 0),
        stable=format_value(metric.stable or 0),
    )


def _format_increase(metric: MetricComparison, difference: float | None, currency: str) -> str:
    difference = difference or 0
    if metric.name != "cost":
        return Message("%(amount)s points", amount=f"{difference * 100:.1f}")
    return f"{difference / metric.stable:,.0%}" if metric.stable else format_cost(difference, currency)
