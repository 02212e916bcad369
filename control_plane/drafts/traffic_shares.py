"""The share of recent traffic, and the cost, of each route and model in a draft."""

from dataclasses import dataclass

from control_plane.analysis.replay.engine import ConfigUsage, replay_traffic
from control_plane.analysis.replay.feature_gaps import FeatureGapDetector
from control_plane.common.text_format import format_cost
from control_plane.telemetry.traffic import RecentTraffic
from runtime_agent.rules import Config


@dataclass(frozen=True)
class TrafficShare:
    """A fraction of all requests and its formatted cost. `cost` is None if it is unknown."""

    share: float
    cost: str | None


@dataclass(frozen=True)
class TrafficShares:
    """Shares by route name and by model name. Those with no traffic are omitted."""

    routes: dict[str, TrafficShare]
    models: dict[str, TrafficShare]


@dataclass(frozen=True)
class ShareComparison:
    """The shares under a draft and under the live config, which are None if it is absent or identical.

    `warnings` name the labels that the traffic cannot evaluate.
    """

    draft: TrafficShares
    live: TrafficShares | None
    warnings: list[str]


def compute_traffic_shares(draft: Config, live: Config | None, traffic: RecentTraffic) -> ShareComparison:
    """Replay `traffic` through `draft` and `live`."""
    gaps = FeatureGapDetector(draft.rules, live.rules if live else None)
    compared = live if live and live.hash != draft.hash else None
    result = replay_traffic(draft, compared, gaps.scan_traffic(traffic.samples), is_sample=True)
    live_shares = _build_shares(result.before, result.currency) if result.before else None
    return ShareComparison(
        _build_shares(result.after, result.currency), live_shares, gaps.describe_withheld_labels()
    )


def _build_shares(config_usage: ConfigUsage, currency: str) -> TrafficShares:
    routes, models = (
        {
            name: TrafficShare(
                usage.requests / config_usage.total.requests,
                None if usage.cost is None else format_cost(usage.cost, currency),
            )
            for name, usage in usages.items()
        }
        for usages in (config_usage.rules, config_usage.models)
    )
    return TrafficShares(routes, models)
