"""Counts requests and calls in the caller's thread, with low overhead and bounded memory."""

import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from runtime_agent.common import forks
from runtime_agent.protocol import batches
from runtime_agent.protocol.batches import MAX_ROWS, SLOT_S, PendingCounts, ReportBatch, SeriesRows
from runtime_agent.protocol.records import BreakerChange, CallRecord
from runtime_agent.protocol.release import CompiledRelease
from runtime_agent.protocol.reservoir import Reservoir, SamplesByRule, build_bounded_sample
from runtime_agent.protocol.shadow import ShadowCounts
from runtime_agent.protocol.shards import CanaryCounts, SegmentClassifier
from runtime_agent.protocol.spend import merge_spend
from runtime_agent.protocol.splits import merge_split_rows
from runtime_agent.protocol.stats import (
    MISSING_NAME,
    OVERFLOW_NAME,
    CallStats,
    ProcessTotals,
    SeriesKey,
    merge_stats,
    truncate_name,
)
from runtime_agent.routing import Decision
from runtime_agent.rules.pool import Model, find_strongest_model
from runtime_agent.rules.scorer import load_shipped_scorer
from runtime_agent.telemetry.attribution import (
    attribute_call,
    attribute_spend,
    count_low_score,
    get_sample_tokens,
)
from runtime_agent.telemetry.canary_calls import count_canary_call, count_split_call
from runtime_agent.telemetry.journal import Journal, JournalEntry

MAX_UNKNOWN_INTENTS = 100  # per report interval
_MAX_RESERVOIR_SIZE = 64
# A sample costs about as much CPU as a request, because its text is scored. These apply to each rule.
_SAMPLES_PER_S = 12
_MIN_SAMPLE_COUNT = 16  # per report interval
_NEVER = float("inf")

type _Row = tuple[SeriesKey, CallStats]
type _TotalRows = dict[tuple[str, str, str], CallStats]


class Aggregator:
    """Thread-safe counters. If `reporting` is false, only the totals for Prometheus are kept."""

    def __init__(self, *, reporting: bool) -> None:
        self._reporting = reporting
        if reporting:
            load_shipped_scorer()  # samples have its score, and no request may wait for its file
        self._canary_stage: tuple[int, SegmentClassifier] | None = None
        self._slow_threshold: tuple[int, float] | None = None
        self._strongest_models: dict[str, Model | None] = {}  # by config hash
        self.after_fork()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Reset all state in the child process, because the parent reports the inherited counts."""
        # Reentrant: garbage collection of an abandoned stream records its call, and can run in a thread that
        # already holds the lock.
        self._lock = threading.RLock()
        self._drain_lock = threading.Lock()
        self._totals: _TotalRows = {}
        self._ratings = Counter[bool]()
        self._recorded_surplus: dict[str, int] = {}
        self.journal: Journal | None = None  # receives everything but routed requests, as it is counted
        self.generation = 0  # the number of drains
        self._batch_number = 1
        self._drained_at = 0.0
        self._sample_probabilities: dict[str, float] = {}  # by rule
        self._reset_counts()

    def set_release(self, release: CompiledRelease) -> None:
        """Update the canary stage and each arm's strongest model for a new live `release`."""
        self._strongest_models = {arm.hash: find_strongest_model(arm.rules.models) for arm in release.arms}
        if release.canary is None or not self._reporting:
            self._canary_stage = None
        elif self._canary_stage is None or self._canary_stage[0] != release.sequence:
            self._canary_stage = (
                release.sequence,
                SegmentClassifier(release.stable.rules, release.canary.rules),
            )

    def set_slow_threshold(self, release: int, threshold_ms: float) -> None:
        """Set the latency above which a call counts as slow in the canary stage of `release`."""
        self._slow_threshold = release, threshold_ms

    def get_segment(self, decision: Decision) -> str | None:
        """Return the segment of `decision` in either arm, or None outside the current canary stage."""
        stage = self._canary_stage
        return (
            stage[1].classify_request(decision.features)
            if stage and stage[0] == decision.arm.release
            else None
        )

    def count_routed_request(self, decision: Decision, request: Mapping[str, Any] | None) -> None:
        """Count a request from `Agent.route`, for which `Agent.record` may never be called."""
        with self._lock:
            _, stats = self._get_row(decision, decision.chain[0], time.time())
            stats.requests += 1
            if decision.gear == "slow":
                count_low_score(stats, decision)
            if self._reporting:
                reservoir = self._routed_reservoirs.get(decision.route.name) or self._create_reservoir(
                    self._routed_reservoirs, decision
                )
                reservoir.seen_count += 1
                if reservoir.seen_count >= reservoir.next_sample_at:
                    reservoir.add_sample(build_bounded_sample(decision, None, request))

    def count_call(self, record: CallRecord, request: Mapping[str, Any] | None = None) -> None:
        """Count a finished call, and append it to the journal."""
        decision, is_chat = record.decision, record.kind == "chat"
        by_model = attribute_call(record, self._strongest_models.get(decision.arm.hash) if is_chat else None)
        rows, samples, canary = [], {}, None
        spend = (
            attribute_spend(record) if self._reporting and (record.caller or decision.features.labels) else []
        )
        splits = count_split_call(record) if decision.route.split and is_chat and self._reporting else []
        with self._lock:
            for model, increment in by_model.items():
                series, stats = self._get_row(decision, model, record.time)
                stats.merge(increment)
                rows.append((record.time // SLOT_S * SLOT_S, series, increment))
            if not self._reporting:
                return
            if spend:
                merge_spend(self._counts.spend, spend)
            if splits:
                merge_split_rows(self._counts.splits, splits)
            if is_chat:
                samples = self._sample_call(record, request)
                if (stage := self._canary_stage) and stage[0] == decision.arm.release:
                    canary = self._count_canary_call(record, *stage)
            generation, number = self.generation, self._batch_number
            if record.routed_before and record.time - record.latency_ms / 1000 >= self._drained_at:
                rows[0][2].requests = 1  # for the journal only: `route` counted the request in memory
        if self.journal:
            shares = {decision.arm.version: decision.arm.share} if decision.arm.canary else {}
            batch = ReportBatch(
                number, record.time, rows, shares, canary, samples, spend=spend, splits=splits
            )
            self.journal.append_entry(JournalEntry(generation, batch))

    def count_breaker_change(self, change: BreakerChange) -> None:
        """Buffer `change` for the next report, dropping the oldest beyond `MAX_BREAKER_CHANGES`."""
        if change.endpoint:  # one endpoint of a pool, whose model has events of its own
            return
        with self._lock:
            self._counts.breakers.append(change)
            del self._counts.breakers[: -batches.MAX_BREAKER_CHANGES]
            entry = JournalEntry(
                self.generation, ReportBatch(self._batch_number, change.time, breakers=[change])
            )
        if self.journal:
            self.journal.append_entry(entry)

    def count_shadow_pairs(self, counts: ShadowCounts) -> None:
        """Buffer `counts` for the next report."""
        with self._lock:
            self._counts.add_shadow_counts(counts)
            entry = JournalEntry(self.generation, ReportBatch(self._batch_number, time.time(), shadow=counts))
        if self.journal:
            self.journal.append_entry(entry)

    def count_rating(self, reply_id: str, good: bool) -> None:
        """Count a rating, and buffer it for the next report unless `MAX_RATINGS_SIZE` is reached."""
        with self._lock:
            self._ratings[good] += 1
            if not self._reporting or self._ratings_size + len(reply_id) > batches.MAX_RATINGS_SIZE:
                return
            self._ratings_size += len(reply_id)
            self._counts.ratings[reply_id] = good
            batch = ReportBatch(self._batch_number, time.time(), ratings={reply_id: good})
            entry = JournalEntry(self.generation, batch)
        if self.journal:
            self.journal.append_entry(entry)

    def drain_counts(self, next_batch_number: int = 1) -> PendingCounts:
        """Return and reset the counts since the last drain. Request threads block only during the swap.

        `next_batch_number` is the batch that later counts will be sent in.
        """
        with self._drain_lock:
            with self._lock:
                counts, routed, called, recorded = (
                    self._counts,
                    self._routed_reservoirs,
                    self._call_reservoirs,
                    self._recorded_counts,
                )
                self._reset_counts()
                self.generation += 1
                interval_s = time.time() - self._drained_at
                self._batch_number, self._drained_at = next_batch_number, time.time()
            sample_count = min(max(_MIN_SAMPLE_COUNT, _SAMPLES_PER_S * interval_s), _MAX_RESERVOIR_SIZE)
            self._sample_probabilities = {
                rule: min(1.0, sample_count / reservoir.seen_count)
                for rule, reservoir in (*routed.items(), *called.items())
            }
            counts.samples = self._weight_samples(routed, called, recorded)
            _add_totals(self._totals, counts)
            return counts

    def get_totals(self) -> ProcessTotals:
        """Return this process's cumulative totals, including counts that are not yet drained."""
        totals: _TotalRows = {}
        with self._drain_lock:
            merge_stats(totals, self._totals.items())
            with self._lock:
                _add_totals(totals, self._counts)
                return ProcessTotals(list(totals.items()), self._ratings[True], self._ratings[False])

    def _reset_counts(self) -> None:
        self._counts = PendingCounts()
        # Rows of the current slot, keyed by the request's unnormalized values.
        self._row_cache: dict[tuple[Any, ...], _Row] = {}
        self._slot_rows: SeriesRows = {}
        self._slot_end_time = 0.0
        self._row_count = self._ratings_size = 0
        self._unknown_intents: set[str] = set()
        self._routed_reservoirs: dict[str, Reservoir] = {}
        self._call_reservoirs: dict[str, Reservoir] = {}
        self._recorded_counts = Counter[str]()

    def _get_row(self, decision: Decision, model: str, now: float) -> _Row:
        if now >= self._slot_end_time:
            self._start_slot(now)
        arm = decision.arm
        key = decision.route.name, decision.features.intent, model, decision.gear, arm.canary and arm.version
        return self._row_cache.get(key) or self._create_row(key, decision)

    def _start_slot(self, now: float) -> None:
        start = int(now // SLOT_S * SLOT_S)
        self._slot_rows, self._row_cache = self._counts.slots.setdefault(start, {}), {}
        has_capacity = self._reporting and self._row_count < MAX_ROWS
        self._slot_end_time = start + SLOT_S if has_capacity else _NEVER

    def _create_row(self, key: tuple[Any, ...], decision: Decision) -> _Row:
        rule, raw_intent, model, gear, canary = key
        intent = raw_intent or MISSING_NAME
        if intent and intent not in (decision.route.match.intents or ()):
            intent = truncate_name(intent)
            if len(self._unknown_intents) < MAX_UNKNOWN_INTENTS:
                self._unknown_intents.add(intent)
            elif intent not in self._unknown_intents:
                intent = OVERFLOW_NAME
        series = SeriesKey(rule, intent, model, gear or "", int(canary))
        if series not in self._slot_rows and self._row_count >= MAX_ROWS:
            series = series.drop_intent()
        if (stats := self._slot_rows.get(series)) is None:
            stats = self._slot_rows[series] = CallStats()
            self._row_count += 1
        if canary:
            self._counts.shares[canary] = decision.arm.share
        if series.intent == (raw_intent or MISSING_NAME):
            self._row_cache[key] = series, stats
        return series, stats

    def _sample_call(self, record: CallRecord, request: Mapping[str, Any] | None) -> SamplesByRule:
        """Offer the call to its rule's reservoir, and return its sample if the reservoir took it."""
        decision = record.decision
        if record.routed_before:
            if not record.ok:
                return {}  # already represented in the sample of routed requests
            self._recorded_counts[decision.route.name] += 1
        reservoir = self._call_reservoirs.get(decision.route.name) or self._create_reservoir(
            self._call_reservoirs, decision
        )
        reservoir.seen_count += 1
        if reservoir.seen_count < reservoir.next_sample_at:
            return {}
        sample = build_bounded_sample(decision, get_sample_tokens(record), request)
        reservoir.add_sample(sample)
        return {decision.route.name: [sample]}

    def _create_reservoir(self, reservoirs: dict[str, Reservoir], decision: Decision) -> Reservoir:
        rule, route_count = decision.route.name, len(decision.arm.rules.routes)
        size = min(_MAX_RESERVOIR_SIZE, max(1, 2 * batches.MAX_SAMPLES // route_count))
        return reservoirs.setdefault(rule, Reservoir(size, self._sample_probabilities.get(rule, 1.0)))

    def _count_canary_call(
        self, record: CallRecord, release: int, classifier: SegmentClassifier
    ) -> CanaryCounts:
        """Count the call in the canary stage of `release`, and return the increment."""
        counts, threshold = self._counts, self._slow_threshold
        slow_ms = threshold[1] if threshold and threshold[0] == release else None
        increment = count_canary_call(record, classifier, slow_ms)
        if counts.canary is None or counts.canary.release != release:
            counts.canary = CanaryCounts(release)
        counts.canary.merge(increment)
        return increment

    def _weight_samples(
        self, routed: dict[str, Reservoir], called: dict[str, Reservoir], recorded: Counter[str]
    ) -> SamplesByRule:
        """Merge both samples, so that a request that was routed and then recorded is weighted only once."""
        samples = {rule: reservoir.assign_weights(reservoir.seen_count) for rule, reservoir in called.items()}
        for rule in routed.keys() | recorded.keys():
            routed_count = routed[rule].seen_count if rule in routed else 0
            unrecorded_count = routed_count - recorded[rule] - self._recorded_surplus.pop(rule, 0)
            if unrecorded_count > 0:
                samples[rule] = samples.get(rule, []) + routed[rule].assign_weights(unrecorded_count)
            elif unrecorded_count < 0:
                self._recorded_surplus[rule] = -unrecorded_count
        return samples


def _add_totals(totals: _TotalRows, counts: PendingCounts) -> None:
    for rows in list(counts.slots.values()):
        for key, stats in list(rows.items()):
            merge_stats(totals, [((key.rule, key.model, "canary" if key.canary else "stable"), stats)])
