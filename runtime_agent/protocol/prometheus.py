"""Converts counters to Prometheus metric families, for the agent, the gateway and the server."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from prometheus_client import CONTENT_TYPE_LATEST as CONTENT_TYPE
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from runtime_agent.protocol.reports import AgentStatus
from runtime_agent.protocol.stats import STEPS_PER_DOUBLING, CallStats, ProcessTotals, get_step_limit_ms

__all__ = ["CONTENT_TYPE", "MetricsCollector", "build_agent_families", "build_metric_families"]

# Bucket bounds double from 16 ms to about 9 minutes.
_BUCKET_STEPS = range(4 * STEPS_PER_DOUBLING, 20 * STEPS_PER_DOUBLING, STEPS_PER_DOUBLING)

_SCALAR_COUNTERS = {
    "requests": "Requests that were routed.",
    "attempts": "Requests sent to providers.",
    "retries": "Attempts that repeated one on the same model.",
    "failovers": "Calls that moved on from a model that failed or was unavailable.",
    "degraded": "Calls answered by a weaker model than the first choice, or by a template.",
    "cost": "Known cost, in the currency of the pool's prices.",
    "unpriced": "Calls whose cost is wholly or partly unknown.",
}
_LABELLED_COUNTERS: dict[str, tuple[str, str, Callable[[CallStats], Iterable[tuple[str, float]]]]] = {
    "calls": (
        "Calls that have ended.",
        "outcome",
        lambda stats: {
            "answered": stats.answered,
            "failed": stats.failed,
            "template": stats.templates,
            "refused": stats.refused,
            "cancelled": stats.cancelled,
        }.items(),
    ),
    "tokens": (
        "Tokens; cached ones are also counted as input.",
        "kind",
        lambda stats: {
            "input": stats.input_tokens,
            "cached": stats.cached_tokens,
            "output": stats.output_tokens,
        }.items(),
    ),
    "faults": ("Attempts that failed.", "kind", lambda stats: stats.faults.items()),
    "fallbacks": ("Calls answered by a fallback.", "reason", lambda stats: stats.fallback_reasons.items()),
}


class MetricsCollector(Collector):
    """A collector to register with prometheus_client, or to serve directly through `text()`."""

    def __init__(self, collect_families: Callable[[], Iterable[Metric]]) -> None:
        self._collect_families = collect_families

    def collect(self) -> Iterable[Metric]:
        """Return the current metric families."""
        return self._collect_families()

    def describe(self) -> Iterable[Metric]:
        """Return no descriptions, so that registration does not call `collect`."""
        return ()

    def text(self) -> bytes:
        """Return the metrics in the Prometheus text exposition format."""
        return generate_latest(self)


def build_metric_families(
    prefix: str, labels: Sequence[str], rows: Mapping[tuple[str, ...], CallStats]
) -> Iterator[Metric]:
    """Yield counters and a latency histogram for `rows`, whose keys are the values of `labels`."""
    for name, help_text in _SCALAR_COUNTERS.items():
        counter = CounterMetricFamily(f"{prefix}_{name}", help_text, labels=labels)
        for label_values, stats in rows.items():
            counter.add_metric(label_values, getattr(stats, name))
        yield counter
    for name, (help_text, label, get_amounts) in _LABELLED_COUNTERS.items():
        counter = CounterMetricFamily(f"{prefix}_{name}", help_text, labels=[*labels, label])
        for label_values, stats in rows.items():
            for label_value, amount in get_amounts(stats):
                counter.add_metric([*label_values, label_value], amount)
        yield counter
    histogram = HistogramMetricFamily(
        f"{prefix}_latency_seconds", "Latency of answered calls.", labels=labels
    )
    for label_values, stats in rows.items():
        histogram.add_metric(label_values, _build_histogram_buckets(stats), stats.latency_ms / 1000)
    yield histogram


def build_agent_families(totals: ProcessTotals, status: AgentStatus) -> Iterator[Metric]:
    """Yield an agent's call metrics, feedback counter and status gauges."""
    yield from build_metric_families("gearplane", ("rule", "model", "arm"), dict(totals.rows))
    ratings = CounterMetricFamily(
        "gearplane_feedback", "Ratings submitted through this agent.", labels=["rating"]
    )
    ratings.add_metric(["good"], totals.good)
    ratings.add_metric(["bad"], totals.bad)
    yield ratings
    for name, help_text, value in (
        ("version", "The stable version being served.", status.version),
        ("canary_version", "The canary being served, or 0.", status.canary_version or 0),
        ("release_rejected", "1 while the source's release is rejected.", status.rejection is not None),
        ("source_failing", "1 while the rules or providers cannot be read.", status.source_fault is not None),
    ):
        yield GaugeMetricFamily(f"gearplane_{name}", help_text, value)


def _build_histogram_buckets(stats: CallStats) -> list[tuple[str, float]]:
    counts = stats.latencies.items()
    buckets: list[tuple[str, float]] = [
        (
            f"{get_step_limit_ms(last_step) / 1000:g}",
            sum(count for step, count in counts if step <= last_step),
        )
        for last_step in _BUCKET_STEPS
    ]
    return [*buckets, ("+Inf", sum(stats.latencies.values()))]
