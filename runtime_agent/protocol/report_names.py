"""Sends fault and skip reason names that a server may not know, without making it refuse the report.

A server refuses an unknown name in a batch, but skips an unknown field. So batches carry only the names of
release 0.1.0, and later ones travel in `AgentReport.new_names`. A server restores those that it knows.
"""

from typing import Any, get_args

import msgspec

from runtime_agent.errors import FaultKind
from runtime_agent.protocol.batches import ReportBatch
from runtime_agent.protocol.records import SkipReason
from runtime_agent.protocol.reports import AgentReport, NewName
from runtime_agent.protocol.stats import CallStats

# The names of release 0.1.0. Never add to these.
_BASE_FAULTS = frozenset(
    {
        "connection",
        "server",
        "unreadable",
        "timeout",
        "throttled",
        "quota",
        "auth",
        "not_found",
        "context_overflow",
        "empty",
        "invalid",
        "content_filter",
        "bad_request",
        "deadline",
        "cancelled",
        "reported",
    }
)
_BASE_REASONS = _BASE_FAULTS | {"unbound", "breaker_open", "context_window", "budget", "latency"}
# A new fault counts under this name on a server that lacks it, so that the total stays right.
_GENERIC_FAULT: FaultKind = "reported"

_KNOWN_FAULTS = frozenset(get_args(FaultKind))
_KNOWN_REASONS = _KNOWN_FAULTS.union(get_args(SkipReason))


def extract_new_names(report: AgentReport) -> AgentReport:
    """Return a copy of `report` with the names that release 0.1.0 lacks moved to `new_names`."""
    new_names: list[NewName] = []
    batches = tuple(_extract_from_batch(batch, new_names) for batch in report.batches)
    return msgspec.structs.replace(report, batches=batches, new_names=new_names)


def restore_new_names(report: AgentReport) -> None:
    """Move the known names of `report.new_names` back into its batches, in place.

    Raises ValueError if one refers to a row or a count that the report lacks.
    """
    batches = {batch.number: batch for batch in report.batches}
    for entry in report.new_names:
        try:
            _restore_name(batches[entry.batch], entry)
        except LookupError:
            raise ValueError(f"{entry.name!r} in new_names matches nothing in batch {entry.batch}") from None


def _extract_from_batch(batch: ReportBatch, new_names: list[NewName]) -> ReportBatch:
    rows = [
        (start, series, _extract_from_stats(stats, batch.number, index, new_names))
        for index, (start, series, stats) in enumerate(batch.rows)
    ]
    breakers = list(batch.breakers)
    for index, change in enumerate(breakers):
        if change.fault and change.fault not in _BASE_FAULTS:
            new_names.append(NewName(batch.number, "breakers", index, change.fault))
            breakers[index] = msgspec.structs.replace(change, fault=_GENERIC_FAULT)
    return msgspec.structs.replace(batch, rows=rows, breakers=breakers)


def _extract_from_stats(stats: CallStats, number: int, index: int, new_names: list[NewName]) -> CallStats:
    if _BASE_FAULTS.issuperset(stats.faults) and _BASE_REASONS.issuperset(stats.fallback_reasons):
        return stats
    faults, reasons = dict(stats.faults), dict(stats.fallback_reasons)
    for fault in stats.faults:
        if fault not in _BASE_FAULTS:
            new_names.append(NewName(number, "faults", index, fault, count := faults.pop(fault)))
            faults[_GENERIC_FAULT] = faults.get(_GENERIC_FAULT, 0) + count
    for reason in stats.fallback_reasons:
        if reason not in _BASE_REASONS:
            new_names.append(NewName(number, "fallback_reasons", index, reason, reasons.pop(reason)))
    return msgspec.structs.replace(stats, faults=faults, fallback_reasons=reasons)


def _restore_name(batch: ReportBatch, entry: NewName) -> None:
    name: Any = entry.name
    if entry.field == "breakers" and name in _KNOWN_FAULTS:
        batch.breakers[entry.index] = msgspec.structs.replace(batch.breakers[entry.index], fault=name)
    elif entry.field == "fallback_reasons" and name in _KNOWN_REASONS:
        batch.rows[entry.index][2].fallback_reasons[name] = entry.count
    elif entry.field == "faults" and name in _KNOWN_FAULTS:
        faults = batch.rows[entry.index][2].faults
        if (remainder := faults.pop(_GENERIC_FAULT) - entry.count) < 0:
            raise LookupError(name)
        if remainder:
            faults[_GENERIC_FAULT] = remainder
        faults[name] = entry.count
