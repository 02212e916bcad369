"""A deployment's circuit breaker."""

import math
import threading
from collections import deque
from collections.abc import Collection
from itertools import takewhile

import msgspec

from runtime_agent.calls.failure_runs import FailureRuns, Traits
from runtime_agent.common import forks
from runtime_agent.protocol.records import BreakerState
from runtime_agent.rules.pool import BreakerSettings

_BUCKETS_PER_WINDOW = 30
_MAX_BUCKETS = 1024  # a result can arrive many windows after its request started
_MAX_SCOPES = 16
_MIN_PROBE_SURVIVAL_S = 5.0
_DEFAULT_RUN_LENGTH = BreakerSettings().consecutive_failures

type Transition = tuple[BreakerState, BreakerState]


class _Bucket(msgspec.Struct, gc=False):
    """The requests that started in one part of the window."""

    started_at: float
    request_count: int = 0
    success_count: int = 0
    failure_count: int = 0
    inconclusive_count: int = 0


class Permit(msgspec.Struct, gc=False):
    """One request's admission."""

    sequence: int
    started_at: float
    bucket: _Bucket
    probe_generation: int | None = None  # set while the request is a probe


class Breaker:
    """Refuses requests while the evidence says that the deployment fails them.

    It counts requests, not attempts. It opens for the traits that all the failed requests share, such as one
    key or an attachment, so one caller's failures block no other. With none shared, it opens for all.
    """

    def __init__(self, settings: BreakerSettings) -> None:
        self.state: BreakerState = "closed"
        self.open_until = self.closed_at = -math.inf
        self._settings = settings
        self._bucket_s = settings.window_s / _BUCKETS_PER_WINDOW
        self._sequence = self._last_success = 0
        self._generation = 0  # counts transitions, so that a stale probe is not counted
        self._probes_admitted = self._probes_passed = 0
        self._probes_survive_at = math.inf
        self._failure_duration_s = 0.0
        self._refutable_after: float = math.inf  # a success with a later sequence number counts as a probe
        self._lock = threading.Lock()
        self._clear_evidence()
        forks.register_component(self)

    def after_fork(self) -> None:
        """Forget the parent's running probes."""
        self._lock = threading.Lock()
        self._probes_admitted = self._probes_passed

    def is_blocking(self, traits: Traits, now: float) -> bool:
        """Whether a request with these `traits` would be refused now."""
        if not self._is_in_scope(traits):
            return False
        has_no_free_probe = self._probes_admitted >= self._settings.probes and now < self._probes_survive_at
        return now < self.open_until or has_no_free_probe

    def has_failed_predecessor(self, permit: Permit) -> bool:
        """Whether the request that was admitted just before this one has failed."""
        return self._runs.has_failed(permit.sequence - 1)

    def count_recent_requests(self, now: float) -> int:
        """Return the number of requests admitted in the last `window_s`."""
        oldest = now - self._settings.window_s
        with self._lock:
            return sum(
                b.request_count for b in takewhile(lambda b: b.started_at > oldest, reversed(self._buckets))
            )

    def acquire_permit(self, traits: Traits, now: float) -> tuple[Permit | None, Transition | None]:
        """Return a permit, or None if the request is refused, and the transition that this caused."""
        with self._lock:
            transition = probe_generation = None
            if self._scopes and self._is_in_scope(traits):
                if self.is_blocking(traits, now):
                    return None, None
                if self._probes_admitted >= self._settings.probes:
                    # The probes have outlasted the failures that opened it.
                    transition = self._close_circuit(now)
                else:
                    transition = self._set_state("half_open") if self.state == "open" else None
                    self._probes_admitted += 1
                    self._probes_survive_at = now + max(_MIN_PROBE_SURVIVAL_S, 2 * self._failure_duration_s)
                    probe_generation = self._generation
            bucket = self._buckets[-1]
            if now - bucket.started_at >= self._bucket_s:
                self._buckets.append(bucket := _Bucket(now))
            bucket.request_count += 1
            self._sequence += 1
            return Permit(self._sequence, now, bucket, probe_generation), transition

    def pass_probe(self, permit: Permit, now: float) -> Transition | None:
        """Count a stream's first output as a passed probe, if the request is one."""
        with self._lock:
            return self._count_passed_probe(now) if self._take_probe(permit) else None

    def release_permit(
        self, permit: Permit, ok: bool | None, traits: Traits, now: float
    ) -> Transition | None:
        """Report a request's result. `ok` is None if it is no evidence about the model."""
        with self._lock:
            is_probe = permit.probe_generation is not None and self._take_probe(permit)
            if ok:
                permit.bucket.success_count += 1
                if permit.sequence > self._last_success:
                    self._last_success = permit.sequence
                if is_probe or (permit.sequence > self._refutable_after and self._is_in_scope(traits)):
                    return self._count_passed_probe(now)
                return None
            if permit.sequence <= self._evidence_start:
                return None
            self._runs.add_result(permit.sequence, None if ok is None else traits)
            if ok is None:
                permit.bucket.inconclusive_count += 1
                self._probes_admitted -= is_probe
                return None
            permit.bucket.failure_count += 1
            self._recent_failures.append(traits)
            if is_probe:
                return self._open((), permit, now)
            return None if self._is_in_scope(traits) else self._open_on_evidence(permit, now)

    def _open_on_evidence(self, permit: Permit, now: float) -> Transition | None:
        settings, cohort_end = self._settings, permit.bucket.started_at
        cohort = [b for b in self._buckets if cohort_end - settings.window_s <= b.started_at <= cohort_end]
        later = [b for b in self._buckets if b.started_at > cohort_end]
        request_count, failure_count = (
            sum(b.request_count - b.inconclusive_count for b in cohort),
            sum(b.failure_count for b in cohort),
        )
        has_recovered = 2 * sum(b.success_count for b in later) > sum(
            b.request_count - b.inconclusive_count for b in later
        )
        if (
            failure_count >= settings.window_failures
            and 2 * failure_count >= request_count
            and not has_recovered
        ):
            return self._open(list(self._recent_failures)[-failure_count:], permit, now)

        run = self._runs.get_run(permit.sequence)
        if len(run) < settings.consecutive_failures or max(run) < self._last_success:
            return None
        exposed_count = round(request_count * settings.recovery_s / settings.window_s)
        chance_length = self._runs.compute_chance_length(run, self._sequence, exposed_count)
        if len(run) - settings.consecutive_failures < chance_length - _DEFAULT_RUN_LENGTH:
            return None
        transition = self._open(run.values(), permit, now)
        self._refutable_after = max(run)
        return transition

    def _open(self, failures: Collection[Traits], permit: Permit, now: float) -> Transition | None:
        """Open for the traits that `failures` share, in addition to the current scopes."""
        if failures:
            is_full = len(self._scopes) >= _MAX_SCOPES
            self._scopes += (frozenset() if is_full else frozenset.intersection(*failures),)
        self.open_until = now + self._settings.recovery_s
        self._failure_duration_s = now - permit.started_at
        self._refutable_after = math.inf
        return None if self.state == "open" else self._set_state("open")

    def _close_circuit(self, now: float) -> Transition:
        self.closed_at = now
        self.open_until, self._refutable_after = -math.inf, math.inf
        self._clear_evidence()
        return self._set_state("closed")

    def _clear_evidence(self) -> None:
        self._scopes: tuple[Traits, ...] = ()
        self._evidence_start = self._sequence
        self._runs = FailureRuns()
        self._buckets = deque([_Bucket(-math.inf)], maxlen=_MAX_BUCKETS)
        self._recent_failures: deque[Traits] = deque(maxlen=100)

    def _is_in_scope(self, traits: Traits) -> bool:
        return any(scope <= traits for scope in self._scopes)

    def _take_probe(self, permit: Permit) -> bool:
        generation, permit.probe_generation = permit.probe_generation, None
        return generation == self._generation

    def _count_passed_probe(self, now: float) -> Transition | None:
        self._probes_passed += 1
        return self._close_circuit(now) if self._probes_passed >= self._settings.probes else None

    def _set_state(self, state: BreakerState) -> Transition:
        previous, self.state = self.state, state
        self._generation += 1
        self._probes_admitted = self._probes_passed = 0
        return previous, state
