"""The profile of a log: each intent's share, sizes, tool use, latency and cost."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, cast

from control_plane.analysis.list_prices import LIST_CURRENCY
from control_plane.analysis.profile.aggregation import (
    MAX_INTENTS,
    SIZE_BAND_EDGES,
    GroupKey,
    GroupTotals,
    TrafficTotals,
)
from control_plane.analysis.profile.histogram import Percentiles
from control_plane.analysis.profile.pool import ModelPool, PriceSource
from control_plane.analysis.replay.near_misses import normalize_intent
from control_plane.analysis.replay.row_reader import OutcomeSample
from control_plane.analysis.replay.traffic_file import TrafficFile
from control_plane.analysis.replay.usage import PROGRESS_INTERVAL
from control_plane.common.text_format import format_list, format_names, format_percent
from runtime_agent.common.messages import Message

MIN_RELIABLE_ROWS = 100
MAX_SHOWN_GROUPS = 30
_MAX_SPELLING_WARNINGS = 3

_PRICE_SOURCES: dict[PriceSource, str] = {
    "log": Message("the log's cost column"),
    "pool": Message("the pool's prices"),
    "list": Message("list prices"),
}


@dataclass(frozen=True)
class GroupProfile:
    """One group of requests. None means that the log lacks the value; `cost` covers `priced_share`."""

    name: str
    kind: Literal["intent", "size", "other", "total"]
    rows: int
    requests: float
    share: float
    input_tokens: Percentiles | None
    output_tokens: Percentiles | None
    tools_share: float | None
    latency_ms: Percentiles | None
    cost: float | None
    priced_share: float


@dataclass(frozen=True)
class TrafficProfile:
    """A log's groups, largest first. `absent` names the values that no row has."""

    total: GroupProfile
    groups: tuple[GroupProfile, ...]
    currency: str
    cost_sources: tuple[PriceSource, ...]
    absent: tuple[str, ...]
    warnings: tuple[str, ...]
    notes: tuple[str, ...]


def aggregate_traffic(
    traffic: TrafficFile, pool: ModelPool | None, progress: Callable[[int], None] | None = None
) -> TrafficTotals:
    """Read `traffic`, which must have `reads_outcomes`. Raises `TrafficError`."""
    totals = TrafficTotals(pool)
    for row_count, sample in enumerate(traffic, 1):
        totals.add_sample(cast(OutcomeSample, sample))
        if progress and row_count % PROGRESS_INTERVAL == 0:
            progress(row_count)
    if not totals.groups:
        raise traffic.source.build_error("every row has a weight of 0")
    return totals


def build_profile(totals: TrafficTotals, notes: list[str], max_groups: int | None = None) -> TrafficProfile:
    """Summarize `totals`, with the reader's `notes`. The groups after `max_groups` are merged into one."""
    whole, others = GroupTotals(), GroupTotals()
    ranked: list[tuple[GroupKey, GroupTotals]] = []
    for key, group in sorted(totals.groups.items(), key=lambda item: -item[1].requests):
        whole.add_group(group)
        if key is None or len(ranked) == max_groups:
            others.add_group(group)
        else:
            ranked.append((key, group))
    if others.row_count:
        ranked.append((None, others))

    def summarize_group(
        name: str, kind: Literal["intent", "size", "other", "total"], group: GroupTotals
    ) -> GroupProfile:
        return GroupProfile(
            name=name,
            kind=kind,
            rows=group.row_count,
            requests=group.requests,
            share=group.requests / whole.requests,
            input_tokens=group.input_tokens.compute_percentiles(),
            output_tokens=group.output_tokens.compute_percentiles(),
            tools_share=group.tool_requests / group.requests if totals.has_tools_column else None,
            latency_ms=group.latency_ms.compute_percentiles(),
            cost=group.cost if group.priced_requests else None,
            priced_share=group.priced_requests / group.requests,
        )

    total = summarize_group(Message("Total"), "total", whole)
    groups = tuple(
        summarize_group(
            _describe_group(key), "intent" if isinstance(key, str) else "size" if key else "other", group
        )
        for key, group in ranked
    )
    values = {
        "intent": any(group.kind != "size" for group in groups) or None,
        "input_tokens": total.input_tokens,
        "output_tokens": total.output_tokens,
        "tools_count": total.tools_share,
        "latency": total.latency_ms,
        "cost": total.cost,
    }
    absent = tuple(name for name, value in values.items() if value is None)
    return TrafficProfile(
        total=total,
        groups=groups,
        currency=totals.pool.config.rules.currency if totals.pool else LIST_CURRENCY,
        cost_sources=tuple(source for source in _PRICE_SOURCES if source in totals.cost_sources),
        absent=absent,
        warnings=tuple(_iter_warnings(totals, total)),
        notes=(*_iter_notes(totals, whole, absent), *notes),
    )


def describe_price_sources(sources: set[PriceSource]) -> str:
    """Join the descriptions of `sources`."""
    return format_list([text for source, text in _PRICE_SOURCES.items() if source in sources])


def _describe_group(key: GroupKey) -> str:
    if key is None:
        return Message("(other)")
    if isinstance(key, str):
        return key
    if key.band is None:
        size = Message("unknown size")
    elif key.band == len(SIZE_BAND_EDGES):
        size = Message("%(range)s tokens", range=f"{SIZE_BAND_EDGES[-1]:,}+")
    else:
        low, high = (0, *SIZE_BAND_EDGES)[key.band : key.band + 2]
        size = Message("%(range)s tokens", range=f"{low:,}–{high - 1:,}")
    return Message("(%(size)s, with tools)", size=size) if key.has_tools else Message("(%(size)s)", size=size)


def _iter_warnings(totals: TrafficTotals, total: GroupProfile) -> Iterator[str]:
    if total.rows < MIN_RELIABLE_ROWS:
        yield Message(
            "The log has too few rows for reliable shares and percentiles: %(count)s, under %(minimum)s.",
            count=total.rows,
            minimum=MIN_RELIABLE_ROWS,
        )
    if total.cost is not None and total.priced_share < 1:
        yield Message(
            "The cost of %(share)s of requests is unknown, and is left out.",
            share=format_percent(1 - total.priced_share),
        )
    if total.priced_share < 1 and totals.resolver.unpriced_names:
        yield Message(
            "No price is known for %(names)s. Give one in the pool. List prices need the server extra, and "
            "a pool in US dollars.",
            names=format_names(totals.resolver.unpriced_names),
        )
    spellings = defaultdict[str, list[str]](list)
    for intent in (key for key in totals.groups if isinstance(key, str)):
        spellings[normalize_intent(intent)].append(intent)
    for names in islice((names for names in spellings.values() if len(names) > 1), _MAX_SPELLING_WARNINGS):
        yield Message(
            "The intents %(names)s differ only in spelling. They are counted apart, because routes match "
            "exactly.",
            names=format_names(names),
        )
    if totals.has_evicted_intents:
        yield Message(
            "The log has about %(limit)s intents or more. The rarest are counted under (other), so the "
            "totals are exact, but an intent's own count may be too low.",
            limit=f"{MAX_INTENTS:,}",
        )


def _iter_notes(totals: TrafficTotals, whole: GroupTotals, absent: tuple[str, ...]) -> Iterator[str]:
    if absent:
        yield Message("Absent from the log, or not mapped: %(names)s.", names=", ".join(absent))
    if any(isinstance(key, tuple) for key in totals.groups):
        yield Message("Requests with no intent are grouped by input size and tool use.")
    for name in ("input_tokens", "output_tokens", "latency_ms"):
        if 0 < (share := getattr(whole, name).weight / whole.requests) < 1 - 1e-9:
            yield Message(
                "%(share)s of requests have no %(name)s.",
                share=format_percent(1 - share, capitalize=True),
                name=name,
            )
    if totals.has_estimated_input:
        yield Message("Where input_tokens is absent, est_input_tokens is used.")
    if totals.cost_sources:
        yield Message("Costs come from %(sources)s.", sources=describe_price_sources(totals.cost_sources))
