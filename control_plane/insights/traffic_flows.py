"""Where traffic is going now: from intents through rules to models, with the health of each."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from sqlalchemy.orm import Session

from control_plane.insights.traffic_metrics import compute_success_rate
from control_plane.telemetry import rollups
from runtime_agent.protocol.stats import MISSING_NAME, OVERFLOW_NAME, CallStats

# The shortest period with enough requests is used, so that a failure shows within seconds on a busy service.
PERIODS = (timedelta(minutes=1), timedelta(minutes=15), timedelta(hours=1))
MIN_REQUESTS = 50
MAX_NODES = 6  # in each column
FAILING_SHARE = 0.2
DEGRADED_SHARE = 0.05

type Health = Literal["healthy", "degraded", "failing", "disabled"]
type Column = Literal["intent", "rule", "model"]

COLUMNS: tuple[Column, ...] = ("intent", "rule", "model")
_SEVERITY: dict[Health, int] = {"failing": 0, "disabled": 1, "degraded": 2, "healthy": 3}


@dataclass(frozen=True)
class FlowNode:
    """An intent, a rule or a model. `failure_share` includes the calls that left a model for a fallback."""

    column: Column
    name: str
    share: float
    failure_share: float
    health: Health
    top_fault: str | None


@dataclass(frozen=True)
class FlowLink:
    """The requests of one arm between two nodes of adjacent columns."""

    source: FlowNode
    target: FlowNode
    is_canary: bool
    share: float
    health: Health


@dataclass(frozen=True)
class TrafficFlows:
    """The traffic of the last `period`. Nodes past MAX_NODES in a column are merged into OVERFLOW_NAME."""

    period: timedelta
    total: CallStats
    nodes: list[FlowNode]
    links: list[FlowLink]


def compute_flows(session: Session, namespace: str, disabled_models: Collection[str]) -> TrafficFlows | None:
    """Return the recent flows, or None if there was no request in the longest of PERIODS."""
    for period in PERIODS:
        stats_by_name = rollups.get_recent_totals(session, namespace, "flow", period)
        if (total := CallStats.from_parts(stats_by_name.values())).requests >= MIN_REQUESTS:
            break
    if not total.requests:
        return None
    rows = [(_split_name(name), stats) for name, stats in stats_by_name.items()]
    nodes = [
        _build_column(column, [(names[index], stats) for names, stats in rows], total, disabled_models)
        for index, column in enumerate(COLUMNS)
    ]
    stats_by_link = defaultdict[tuple[FlowNode, FlowNode, bool], CallStats](CallStats)
    for names, stats in rows:
        intent, rule, model = (
            column.get(name) or column[OVERFLOW_NAME] for column, name in zip(nodes, names, strict=False)
        )
        stats_by_link[intent, rule, bool(names[3])].merge(stats)
        stats_by_link[rule, model, bool(names[3])].merge(stats)
    links = [
        FlowLink(
            *key,
            stats.requests / total.requests,
            _classify_health(key[1].column, key[1].name, stats, disabled_models)[1],
        )
        for key, stats in stats_by_link.items()
    ]
    return TrafficFlows(period, total, [node for column in nodes for node in column.values()], links)


def _split_name(name: str) -> list[str]:
    """Return the intent, which may itself contain the separator, the rule, the model and the arm."""
    return [OVERFLOW_NAME] * 3 + [""] if name == OVERFLOW_NAME else name.rsplit(rollups.SEPARATOR, 3)


def _build_column(
    column: Column, rows: list[tuple[str, CallStats]], total: CallStats, disabled_models: Collection[str]
) -> dict[str, FlowNode]:
    totals = defaultdict[str, CallStats](CallStats)
    for name, stats in rows:
        totals[name].merge(stats)

    def build_node(name: str) -> FlowNode:
        stats = totals[name]
        top_fault = max(stats.faults, key=stats.faults.__getitem__, default=None)
        failure_share, health = _classify_health(column, name, stats, disabled_models)
        return FlowNode(column, name, stats.requests / total.requests, failure_share, health, top_fault)

    def rank_name(name: str) -> tuple[bool, int, int]:
        """A model or a rule that needs attention is shown however small it is."""
        severity = 0 if column == "intent" else _SEVERITY[build_node(name).health]
        return name == OVERFLOW_NAME, severity, -totals[name].requests

    if len(totals) > MAX_NODES:
        merged_names = sorted(totals, key=rank_name)[MAX_NODES - 1 :]
        totals[OVERFLOW_NAME] = CallStats.from_parts([totals.pop(name) for name in merged_names])
    # Sorted by name, so that nodes of similar size are not reordered at each refresh.
    return {
        name: build_node(name)
        for name in sorted(totals, key=lambda name: (name in (OVERFLOW_NAME, MISSING_NAME), name))
    }


def _classify_health(
    column: Column, name: str, stats: CallStats, disabled_models: Collection[str]
) -> tuple[float, Health]:
    success_rate = compute_success_rate(stats, is_model=column == "model")
    failure_share = 0.0 if success_rate is None else 1 - success_rate
    if column == "model" and name in disabled_models:
        return failure_share, "disabled"
    if failure_share >= FAILING_SHARE:
        return failure_share, "failing"
    fallback_share = 0 if column == "model" else stats.fallbacks / max(1, stats.calls)
    return failure_share, "degraded" if max(failure_share, fallback_share) >= DEGRADED_SHARE else "healthy"
