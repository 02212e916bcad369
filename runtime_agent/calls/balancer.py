"""Orders a pool's endpoints for a request, by weight, load and affinity."""

import random
import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from hashlib import shake_128
from itertools import accumulate, count
from operator import truediv

from runtime_agent.calls.affinity import GOLDEN_RATIO_STEP, HASH_MASK, AffinityHasher
from runtime_agent.common import forks
from runtime_agent.limits.leases import UsageCounter
from runtime_agent.limits.usage import RateLimits
from runtime_agent.providers.endpoint import EndpointPool

_RING_POINTS_PER_ENDPOINT = 1024  # on average; shares are then within about 3% of the weights
_WALK_STEPS_PER_ENDPOINT = 8
_TABLE_SHIFT = 16
_ROOT_2_STEP = 0x6A09E667  # the fraction of the square root of 2, which is independent of the rotation's step
# A conversation leaves an endpoint that has this multiple of its share of the running calls, plus the slack.
_LOAD_FACTOR = 1.25
_LOAD_SLACK = 2


class EndpointUsage:
    """An endpoint's calls, for all of its models. It outlives a change of the pool's other endpoints."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.running: set[int] = set()  # in this process; a set, because its updates are atomic
        self.counter: UsageCounter | None = None  # of the machine; created when a limit first needs it
        forks.register_component(self)

    def after_fork(self) -> None:
        """Forget the parent's running calls."""
        self.running.clear()


class Balancer:
    """Consistent hashing with bounded load, and weighted least-connections for requests with no affinity.

    An endpoint is an index into the pool's members. An idle endpoint is found in constant time.
    """

    def __init__(self, pool: EndpointPool, usages: Sequence[EndpointUsage]) -> None:
        members = pool.members
        self.pool = pool
        self.usages = usages
        self.hasher = AffinityHasher()
        self.limits = [
            RateLimits(m.rpm, m.tpm, m.max_concurrent) if m.rpm or m.tpm or m.max_concurrent else None
            for m in members
        ]
        self.active_indexes = tuple(index for index, member in enumerate(members) if member.weight)
        total_weight = sum(member.weight for member in members)
        self._shares = [member.weight / total_weight for member in members]
        self._divisors = [share or 1.0 for share in self._shares]
        self._has_unequal_weights = len(set(self._shares)) > 1
        self._running = [usage.running for usage in usages]
        self._share_ends = [round(end * (HASH_MASK + 1)) for end in accumulate(self._shares)]
        self._sequence = count(random.SystemRandom().getrandbits(32), GOLDEN_RATIO_STEP)
        self._ramp_sequence = count(0, _ROOT_2_STEP)
        self._owners = self._build_owner_table()

    def draw_ramp_point(self) -> int:
        """Return a stand-in for the hash of a request with no affinity. The rotation does not advance."""
        return next(self._ramp_sequence) & HASH_MASK

    def get_first_index(self, point: int | None) -> int:
        """Return the endpoint that owns the hash `point`, or for None the next in a weighted rotation."""
        if point is None:
            return bisect_right(self._share_ends, next(self._sequence) & HASH_MASK)
        return self._owners[point >> _TABLE_SHIFT]

    def choose_index(self, first: int, is_sticky: bool) -> int | None:
        """Return `first` or a less loaded endpoint, whatever its health. None calls for `iter_indexes`."""
        running = self._running
        if is_sticky:
            return first if self._is_within_bound(first, None) else None
        loads: list[float] = list(map(len, running))
        if self._has_unequal_weights:
            loads = list(map(truediv, loads, self._divisors, strict=True))
        index = (loads + loads).index(min(loads), first) % len(loads)
        return index if self._shares[index] else None

    def iter_indexes(
        self,
        first: int,
        point: int | None,
        is_sticky: bool,
        is_preferred: Callable[[int], bool],
    ) -> Iterator[int]:
        """Yield each active endpoint once, best first. Those that are not preferred come last."""
        remaining = set(self.active_indexes)
        for index in self._walk_indexes(first, point):
            if index not in remaining or not is_preferred(index):
                continue
            if not self._running[index] or (is_sticky and self._is_within_bound(index, is_preferred)):
                remaining.remove(index)
                yield index
            elif not is_sticky:
                first = index
                break
        loads = list(map(truediv, map(len, self._running), self._divisors, strict=True))
        deferred = []
        for index in sorted([*range(first, len(loads)), *range(first)], key=loads.__getitem__):
            if index in remaining:
                if is_preferred(index):
                    yield index
                else:
                    deferred.append(index)
        yield from deferred

    def _walk_indexes(self, first: int, point: int | None) -> Iterator[int]:
        """Yield `first`, and then alternatives in proportion to their weights, with repeats."""
        yield first
        for step in range(1, _WALK_STEPS_PER_ENDPOINT * len(self.active_indexes)):
            yield self.get_first_index(None if point is None else (point + step * _ROOT_2_STEP) & HASH_MASK)

    def _is_within_bound(self, index: int, is_preferred: Callable[[int], bool] | None) -> bool:
        excess = len(self._running[index]) - _LOAD_SLACK
        if excess < 0:
            return True
        bound = _LOAD_FACTOR * self._shares[index] * sum(map(len, self._running))
        if excess < bound or is_preferred is None:
            return excess < bound
        return excess * sum(self._shares[i] for i in self.active_indexes if is_preferred(i)) < bound

    def _build_owner_table(self) -> bytes:
        """Return the owner of each range of hashes on a ring. It does not depend on the members' order."""
        ring: list[tuple[int, int]] = []
        for index in self.active_indexes:
            point_count = 1 + int(self._shares[index] * len(self.active_indexes) * _RING_POINTS_PER_ENDPOINT)
            digest = shake_128(self.pool.members[index].endpoint.id.encode()).digest(4 * point_count)
            ring += [(point, index) for point in struct.unpack(f"<{point_count}I", digest)]
        ring.sort()
        table = bytearray()
        for point, index in (*ring, (HASH_MASK, ring[0][1])):
            table += bytes([index]) * ((point >> _TABLE_SHIFT) + 1 - len(table))
        return bytes(table)
