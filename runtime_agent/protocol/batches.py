"""The counts that an agent has not yet reported, bounded in size while reports fail."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated

import msgspec

from runtime_agent.protocol.records import BreakerChange
from runtime_agent.protocol.refusals import RefusalKey, RefusalRows, RefusalStats, merge_refusals
from runtime_agent.protocol.reservoir import SamplesByRule, downsample_by_rule, merge_samples
from runtime_agent.protocol.shadow import ShadowCounts
from runtime_agent.protocol.shards import CanaryCounts, ShardCounters
from runtime_agent.protocol.spend import SpendKey, SpendRows, SpendStats, limit_spend_rows, merge_spend
from runtime_agent.protocol.splits import MAX_SPLIT_ROWS, SplitKey, SplitRows, merge_split_rows
from runtime_agent.protocol.stats import CallStats, SeriesKey, Timestamp, merge_stats

SLOT_S = 10
MAX_ROWS = 5000
MAX_SAMPLES = 256
MAX_BREAKER_CHANGES = 200
MAX_RATINGS_SIZE = 1_000_000  # total characters of reply ids; about 10,000 ratings
# Older batches are dropped, since the server's deduplication record may have expired.
MAX_BATCH_AGE = timedelta(days=7)
_WIDER_SLOTS_S = (60, 600, 3600, 86_400)

SeriesRows = dict[SeriesKey, CallStats]


class PendingCounts(msgspec.Struct):
    """Unreported counts. `slots` is keyed by each time slot's start, in seconds since the epoch."""

    slots: dict[int, SeriesRows] = {}
    shares: dict[int, float] = {}  # fraction of all keys, by canary version
    canary: CanaryCounts | None = None
    samples: SamplesByRule = {}
    breakers: list[BreakerChange] = []
    ratings: dict[str, bool] = {}  # by reply id; True means good
    spend: SpendRows = {}
    shadow: ShadowCounts | None = None
    splits: SplitRows = {}
    refusals: RefusalRows = {}

    @classmethod
    def from_batches(cls, batches: Iterable[ReportBatch]) -> PendingCounts:
        """Return the sum of `batches`, with each rule's samples reweighted to its request count."""
        total, request_counts = cls(), Counter[str]()
        for batch in batches:
            for start, series, stats in batch.rows:
                merge_stats(total.slots.setdefault(int(start), {}), [(series, stats)])
                request_counts[series.rule] += stats.requests
            merge_spend(total.spend, batch.spend)
            merge_split_rows(total.splits, batch.splits)
            merge_refusals(total.refusals, batch.refusals)
            total._merge_details(batch)
        for rule, samples in total.samples.items():
            factor = request_counts[rule] / (sum(sample.weight for sample in samples) or 1)
            for sample in samples:
                sample.weight *= factor
        total._enforce_limits()
        return total

    def __bool__(self) -> bool:
        return any(
            (self.slots, self.canary, self.samples, self.breakers, self.ratings, self.shadow, self.refusals)
        )

    def merge_counts(self, later: PendingCounts) -> None:
        """Add the counts of `later`.

        Beyond the size limits, time slots are widened and samples are downsampled first. The oldest data is
        dropped only if that is not sufficient.
        """
        for start, rows in later.slots.items():
            merge_stats(self.slots.setdefault(start, {}), rows.items())
        merge_spend(self.spend, later.spend.items())
        merge_split_rows(self.splits, later.splits.items())
        merge_refusals(self.refusals, later.refusals.items())
        self._merge_details(later)
        self._enforce_limits()

    def add_shadow_counts(self, counts: ShadowCounts) -> None:
        """Add a copy of `counts`. Only those of the latest shadow run are kept."""
        if self.shadow is None or self.shadow.version < counts.version:
            self.shadow = ShadowCounts(counts.version)
        if self.shadow.version == counts.version:
            self.shadow.merge(counts)

    def _merge_details(self, later: PendingCounts | ReportBatch) -> None:
        self.shares |= later.shares
        if self.canary and later.canary and self.canary.release == later.canary.release:
            self.canary.merge(later.canary)
        else:
            self.canary = later.canary or self.canary
        if later.shadow:
            self.add_shadow_counts(later.shadow)
        merge_samples(self.samples, later.samples)
        self.breakers += later.breakers
        self.ratings |= later.ratings

    def _enforce_limits(self) -> None:
        self._downsample_slots()
        limit_spend_rows(self.spend)
        self.samples = downsample_by_rule(self.samples, MAX_SAMPLES)
        del self.breakers[:-MAX_BREAKER_CHANGES]
        excess = sum(map(len, self.ratings)) - MAX_RATINGS_SIZE
        for reply_id in list(self.ratings) if excess > 0 else ():
            del self.ratings[reply_id]
            if (excess := excess - len(reply_id)) <= 0:
                break

    def _downsample_slots(self) -> None:
        for width in _WIDER_SLOTS_S:
            if self._count_rows() <= MAX_ROWS:
                return
            previous_slots, self.slots = self.slots, {}
            for start, rows in previous_slots.items():
                merge_stats(self.slots.setdefault(start - start % width, {}), rows.items())
        # Intents are caller-supplied and unbounded, so drop that dimension before dropping any count.
        for start in sorted(self.slots):
            if self._count_rows() > MAX_ROWS:
                rows, self.slots[start] = self.slots[start], {}
                merge_stats(self.slots[start], ((key.drop_intent(), stats) for key, stats in rows.items()))
        while self._count_rows() > MAX_ROWS and len(self.slots) > 1:
            del self.slots[min(self.slots)]

    def _count_rows(self) -> int:
        return sum(map(len, self.slots.values()))


class ReportBatch(msgspec.Struct, frozen=True, omit_defaults=True):
    """The wire format of `PendingCounts`. An instance numbers its batches, and never modifies a sent one."""

    number: Annotated[int, msgspec.Meta(ge=1, le=2**53)]
    sealed_at: Timestamp
    rows: list[tuple[Timestamp, SeriesKey, CallStats]] = []
    shares: dict[int, Annotated[float, msgspec.Meta(ge=0, le=1)]] = {}
    canary: CanaryCounts | None = None
    samples: SamplesByRule = {}
    breakers: Annotated[list[BreakerChange], msgspec.Meta(max_length=MAX_BREAKER_CHANGES)] = []
    ratings: dict[str, bool] = {}
    spend: list[tuple[SpendKey, SpendStats]] = []
    shadow: ShadowCounts | None = None
    splits: Annotated[list[tuple[SplitKey, ShardCounters]], msgspec.Meta(max_length=MAX_SPLIT_ROWS)] = []
    refusals: list[tuple[RefusalKey, RefusalStats]] = []

    @classmethod
    def from_counts(cls, counts: PendingCounts, number: int, now: float) -> ReportBatch:
        """Create batch `number` from `counts`, sealed at the timestamp `now`."""
        rows = [(float(start), *row) for start, rows in counts.slots.items() for row in rows.items()]
        return cls(
            number,
            now,
            rows,
            counts.shares,
            counts.canary,
            counts.samples,
            counts.breakers,
            counts.ratings,
            list(counts.spend.items()),
            counts.shadow,
            list(counts.splits.items()),
            list(counts.refusals.items()),
        )
