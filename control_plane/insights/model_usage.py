"""What each model is used for: its top intents and mean tokens, against the period before."""

from collections import Counter, defaultdict
from datetime import datetime

from control_plane.common.errors import Message
from control_plane.common.views import View
from control_plane.insights.comparison import Sentence, iter_period_notes, query_previous_totals
from control_plane.insights.periods import TimeWindow
from control_plane.insights.traffic_metrics import compute_ratio
from control_plane.telemetry.rollups import SEPARATOR, StatsByName
from runtime_agent.protocol.stats import MISSING_NAME, CallStats

TOP_INTENT_COUNT = 5


class IntentShare(View):
    """One intent's part of a model's requests. A share is of those whose intent is on record."""

    intent: str
    requests: int
    share: float
    share_before: float | None
    """Null if the period before has no intents on record for this model."""


class ModelTotals(View):
    """A model's use in one period. The means are for each reply that the model produced."""

    requests: int
    mean_input_tokens: float | None
    mean_output_tokens: float | None
    requests_without_breakdown: int
    """Requests that count under this model, but under none of its intents."""


class ModelUsage(ModelTotals):
    """A model's use in a period, and in the period before."""

    model: str
    top_intents: list[IntentShare]
    period_before: ModelTotals


class ModelUsageReport(View):
    """The models that were used in a period or in the one before, by request count."""

    start: datetime
    end: datetime
    notes: list[Sentence]
    models: list[ModelUsage]
    more: int


def compute_model_usage(window: TimeWindow, limit: int = 50) -> ModelUsageReport:
    """Return the use of up to `limit` models."""
    stats, stats_before = window.query_totals("model"), query_previous_totals(window, "model")
    intents = _group_intents(window.query_totals("model_intent"))
    intents_before = _group_intents(query_previous_totals(window, "model_intent"))
    models = [
        ModelUsage(
            model=name,
            top_intents=[
                IntentShare(
                    intent=intent,
                    requests=count,
                    share=count / intents[name].total(),
                    share_before=compute_ratio(intents_before[name][intent], intents_before[name].total()),
                )
                for intent, count in intents[name].most_common(TOP_INTENT_COUNT)
            ],
            period_before=_compute_totals(stats_before.get(name, CallStats()), intents_before[name]),
            **dict(_compute_totals(stats.get(name, CallStats()), intents[name])),
        )
        for name in (stats.keys() | stats_before.keys()) - {MISSING_NAME}
    ]
    models.sort(key=lambda usage: (-usage.requests, -usage.period_before.requests, usage.model))
    notes: list[str] = list(iter_period_notes(window))
    missing_count = sum(usage.requests_without_breakdown for usage in models)
    missing_count_before = sum(usage.period_before.requests_without_breakdown for usage in models)
    if missing_count or missing_count_before:
        notes.append(
            Message(
                "Intents by model are missing for %(count)s requests of this period and %(before)s of the "
                "period before. An older server stored them, or there were too many intents.",
                count=f"{missing_count:,}",
                before=f"{missing_count_before:,}",
            )
        )
    return ModelUsageReport(
        start=window.start_time,
        end=window.end_time,
        notes=notes,
        models=models[:limit],
        more=len(models[limit:]),
    )


def _group_intents(stats_by_pair: StatsByName) -> dict[str, Counter[str]]:
    intents: dict[str, Counter[str]] = defaultdict(Counter)
    for pair, stats in sorted(stats_by_pair.items()):
        model, separator, intent = pair.partition(SEPARATOR)
        if separator:
            intents[model][intent] = stats.requests
    return intents


def _compute_totals(stats: CallStats, intents: Counter[str]) -> ModelTotals:
    # The tokens of an empty or rejected reply count under its model too.
    reply_count = stats.answered + stats.faults.get("empty", 0) + stats.faults.get("invalid", 0)
    return ModelTotals(
        requests=stats.requests,
        mean_input_tokens=compute_ratio(stats.input_tokens, reply_count),
        mean_output_tokens=compute_ratio(stats.output_tokens, reply_count),
        requests_without_breakdown=max(0, stats.requests - intents.total()),
    )
