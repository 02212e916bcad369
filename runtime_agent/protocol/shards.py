"""The counters for canary analysis, by arm, traffic segment and key shard."""

from typing import Annotated, NamedTuple

import msgspec

from runtime_agent.protocol.reply_ids import ShardIndex, compute_shard
from runtime_agent.protocol.stats import BoundedName, LatencyStep, add_counts
from runtime_agent.routing import Decision, Features
from runtime_agent.rules import RuleSet
from runtime_agent.rules.ruleset import Route

UNAFFECTED_SEGMENT = ""

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class ShardKey(NamedTuple):
    """Identifies a request's counters. A reply id encodes it, so that feedback reaches the same counters."""

    canary: bool
    segment: str
    shard: int


class SegmentClassifier:
    """Assigns requests to segments by how the canary affects them, regardless of the serving arm.

    A request's segment is the name of its route in the canary, or `UNAFFECTED_SEGMENT` if both versions
    handle it identically. The segment depends only on the request's features, so it contains comparable
    traffic in both arms, even if the canary moves requests between routes.
    """

    def __init__(self, stable: RuleSet, canary: RuleSet) -> None:
        self._stable, self._canary = stable, canary
        treatment_ids: dict[bytes, int] = {}
        self.stable_treatments, self.canary_treatments = (
            [
                treatment_ids.setdefault(encode_treatment(route, rules), len(treatment_ids))
                for route in rules.routes
            ]
            for rules in (stable, canary)
        )

    def classify_request(self, features: Features) -> str:
        """Return the segment of a request with `features`."""
        stable_index, canary_index = (
            self._stable.index.find_first_match(features),
            self._canary.index.find_first_match(features),
        )
        if self.stable_treatments[stable_index] == self.canary_treatments[canary_index]:
            return UNAFFECTED_SEGMENT
        return self._canary.routes[canary_index].name

    def has_same_daily_budget(self, features: Features) -> bool:
        """Whether both versions put a request with `features` under an equal daily budget."""
        stable, canary = (
            rules.routes[rules.index.find_first_match(features)].budget
            for rules in (self._stable, self._canary)
        )
        if stable is None or canary is None or stable.per_day is None:
            return False
        return (stable.per_day, stable.downshift_at) == (canary.per_day, canary.downshift_at)

    def get_shard_key(self, decision: Decision) -> ShardKey:
        """Return the arm, segment and shard of `decision`. The shard is random if the request has no key."""
        features = decision.features
        return ShardKey(
            decision.arm.canary, self.classify_request(features), compute_shard(features.sticky_key)
        )


def encode_treatment(route: Route, rules: RuleSet) -> bytes:
    """Serialize all settings that affect a request after it has matched `route`."""
    fields = msgspec.structs.asdict(route)
    del fields["match"], fields["expected_cost"], fields["criteria"]
    if route.budget:
        fields["assumed_output_tokens"] = rules.assumed_output_tokens
    else:
        del fields["name"]  # the name only matters for budgets, whose spend is keyed by it
    fields["models"] = [rules.models[name] for name in route.model_names]
    return msgspec.json.encode(fields, order="sorted")


class ShardCounters(msgspec.Struct, array_like=True, gc=False):
    """The counters of one shard. Serialized by position, so new fields must be appended.

    `cost` excludes `unpriced` requests. `slow` is the subset of `timed` above the namespace's threshold: the
    guard uses those two only for agents that report no latency histograms.
    """

    requests: _Count = 0
    failures: _Count = 0
    fallbacks: _Count = 0
    timed: _Count = 0
    slow: _Count = 0
    unpriced: _Count = 0
    cost: Annotated[float, msgspec.Meta(ge=0, le=1e18)] = 0.0
    good: _Count = 0
    bad: _Count = 0
    latencies: dict[LatencyStep, _Count] = {}  # histogram of the answered calls that were not streamed
    first_output_latencies: dict[LatencyStep, _Count] = {}  # histogram of `streams`
    finished: _Count = 0  # replies whose finish reason is known
    truncated: _Count = 0  # the subset of `finished` that reached the output limit
    streams: _Count = 0  # streams that delivered output and did not fail
    abandoned: _Count = 0  # the subset of `streams` that the caller closed early
    budget_limited: _Count = 0  # calls that a daily budget diverted; not included in `requests`
    blocked: ShardCounters | None = None  # the subset of calls that a breaker or a cooldown diverted

    def __post_init__(self) -> None:
        if max(self.failures, self.fallbacks, self.timed, self.unpriced) > self.requests:
            raise ValueError(
                f"failures ({self.failures}), fallbacks ({self.fallbacks}), timed ({self.timed}) and "
                f"unpriced ({self.unpriced}) must each be <= requests ({self.requests})"
            )
        if self.slow > self.timed:
            raise ValueError(f"slow must be <= timed ({self.timed}), got {self.slow}")
        if not (self.truncated <= self.finished <= self.requests >= self.streams >= self.abandoned):
            raise ValueError(
                f"expected truncated ({self.truncated}) <= finished ({self.finished}) <= requests "
                f"({self.requests}), and abandoned ({self.abandoned}) <= streams ({self.streams}) <= requests"
            )
        if self.latencies or self.first_output_latencies:
            latency_count = sum(self.latencies.values()) + sum(self.first_output_latencies.values())
            if latency_count > self.requests:
                raise ValueError(
                    f"latency counts must total <= requests ({self.requests}), got {latency_count}"
                )
        if self.blocked and (self.blocked.blocked or self.blocked.requests > self.requests):
            raise ValueError(f"blocked must not be nested, and must have <= {self.requests} requests")

    def merge(self, other: ShardCounters) -> None:
        """Add the counters of `other` in place."""
        self.requests += other.requests
        self.failures += other.failures
        self.fallbacks += other.fallbacks
        self.timed += other.timed
        self.slow += other.slow
        self.unpriced += other.unpriced
        self.cost += other.cost
        self.good += other.good
        self.bad += other.bad
        if other.latencies:
            add_counts(self.latencies, other.latencies)
        if other.first_output_latencies:
            add_counts(self.first_output_latencies, other.first_output_latencies)
        self.finished += other.finished
        self.truncated += other.truncated
        self.streams += other.streams
        self.abandoned += other.abandoned
        self.budget_limited += other.budget_limited
        if other.blocked:
            self.blocked = self.blocked or ShardCounters()
            self.blocked.merge(other.blocked)


class CanaryCounts(msgspec.Struct):
    """The counters of one canary stage, which is one release. Not thread-safe; the owner must lock."""

    release: _Count
    stable: dict[BoundedName, dict[ShardIndex, ShardCounters]] = {}  # by segment, then shard
    canary: dict[BoundedName, dict[ShardIndex, ShardCounters]] = {}
    # The canary's failures and fallbacks, by segment, then first choice, then fault or skip reason.
    faults: dict[BoundedName, dict[BoundedName, dict[BoundedName, _Count]]] = {}

    def add_rating(self, key: ShardKey, *, good: bool, delta: int = 1) -> None:
        """Add `delta` to the good or bad rating count. A `delta` of -1 retracts a rating."""
        counters = self.get_counters(key)
        counters.good += delta * good
        counters.bad += delta * (not good)

    def merge(self, other: CanaryCounts) -> None:
        """Add the counters of `other` in place. Raises `ValueError` if it is for another release."""
        if other.release != self.release:
            raise ValueError(f"counts of release {other.release} do not belong to release {self.release}")
        for canary, arm in ((False, other.stable), (True, other.canary)):
            for segment, shards in arm.items():
                for shard, counters in shards.items():
                    self.get_counters(ShardKey(canary, segment, shard)).merge(counters)
        for segment, faults_by_model in other.faults.items():
            for model, faults in faults_by_model.items():
                add_counts(self.faults.setdefault(segment, {}).setdefault(model, {}), faults)

    def get_counters(self, key: ShardKey) -> ShardCounters:
        """Return the counters for `key`, creating them if necessary."""
        canary, segment, shard = key
        arm = self.canary if canary else self.stable
        try:
            return arm[segment][shard]
        except KeyError:
            return arm.setdefault(segment, {}).setdefault(shard, ShardCounters())
