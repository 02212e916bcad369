"""The fleet's counts of each shadow run, and the grants that divide its spending cap."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.analysis.stats.metrics import DEFAULT_QUALITY_TOLERANCE
from control_plane.analysis.stats.quality import judge_quality
from control_plane.releases import release_log
from control_plane.releases.guard_settings import get_guard_settings
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry.tables import InstanceGrant, ShadowTotals
from control_plane.versions.tables import Version, VersionStanding
from runtime_agent.protocol.shadow import PairCounts, ShadowCounts, ShadowDemand, ShadowGrant
from runtime_agent.protocol.stats import add_counts
from runtime_agent.rules.normalization import MAX_ENTRIES

MAX_PAIRS = 10_000  # also bounds a run whose models have no price
_MAX_REASONS = 32
_NEARLY_SPENT_SHARE = 0.9
_CAP_REASON = "spending_cap"

_decode = msgspec.msgpack.Decoder(ShadowCounts).decode


class ShadowState(NamedTuple):
    """What the fleet has reported on a shadow run."""

    counts: ShadowCounts
    recent_skips: dict[str, int]
    is_closed: bool
    spent: float
    is_cap_spent: bool


class GrantAllocator:
    """Answers the demands of one transaction. The caller must serialize those of each namespace."""

    def __init__(self, session: Session, namespace: str) -> None:
        self._session, self._namespace = session, namespace
        self._granted_total: float | None = None

    def answer_demand(self, instance: str, demand: ShadowDemand) -> ShadowGrant:
        """Return the total that `instance` may spend. An instance that stops reporting keeps its grant."""
        release = self._release
        if not (release and release.shadow and release.canary_version == demand.version):
            return ShadowGrant(demand.version, demand.spent, is_closed=True)
        session, cap = self._session, release.shadow["cap"]
        key = {"namespace": self._namespace, "version": demand.version}
        if self._granted_total is None:
            self._granted_total = (
                session.scalar(sa.select(sa.func.sum(InstanceGrant.amount)).filter_by(**key)) or 0.0
            )
        grant = session.get(InstanceGrant, key | {"instance": instance})
        if grant is None:
            session.add(grant := InstanceGrant(**key, instance=instance, amount=0.0, spent=0.0))
        is_closed = bool(session.scalar(sa.select(ShadowTotals.is_closed).filter_by(**key)))
        previous, spent = grant.amount, max(grant.spent, demand.spent)
        # An instance holds at most half of what it could get, which leaves the other half for the others.
        available = previous + max(0.0, cap - self._granted_total) - spent
        limit = previous if is_closed else max(previous, spent + available / 2)
        grant.amount, grant.spent = max(spent, min(demand.requested, limit)), spent
        if demand.requested > previous:
            grant.denied_cap = cap if demand.requested > grant.amount else None
        self._granted_total += grant.amount - previous
        return ShadowGrant(demand.version, grant.amount, is_closed)

    @cached_property
    def _release(self) -> ReleaseRow | None:
        return release_log.get_latest_release(self._session, self._namespace)


def get_shadow_state(session: Session, namespace: str, version: int, cap: float) -> ShadowState:
    """Return the state of the shadow run of `version`, whose spending cap is `cap`."""
    row = session.get(ShadowTotals, (namespace, version))
    counts, recent_skips = (_decode(row.counts), row.recent_skips) if row else (ShadowCounts(version), {})
    reported_spend, denied_cap = session.execute(
        sa.select(sa.func.sum(InstanceGrant.spent), sa.func.max(InstanceGrant.denied_cap)).filter_by(
            namespace=namespace, version=version
        )
    ).one()
    spent = max(
        reported_spend or 0.0, sum(rule.draft_cost + rule.judge_cost for rule in counts.rules.values())
    )
    # Agents stop short of the cap. A few cheap pairs may fit in its last part, and must not reset this.
    is_nearly_spent = spent >= _NEARLY_SPENT_SHARE * cap and any(
        _CAP_REASON in rule.skipped for rule in counts.rules.values()
    )
    is_cap_spent = spent >= cap or is_nearly_spent or (denied_cap == cap and _CAP_REASON in recent_skips)
    return ShadowState(counts, recent_skips, bool(row and row.is_closed), spent, is_cap_spent)


def merge_counts(session: Session, namespace: str, increments: Iterable[ShadowCounts]) -> None:
    """Add `increments` to the stored counts. Those of a version that never was a shadow are dropped."""
    for increment in increments:
        row = session.get(ShadowTotals, (namespace, increment.version))
        counts = _decode(row.counts) if row else ShadowCounts(increment.version)
        if row is None:
            if find_last_shadow_release(session, namespace, increment.version) is None:
                continue
            row = ShadowTotals(
                namespace=namespace, version=increment.version, recent_skips={}, is_closed=False
            )
        if row.is_closed:
            for name, rule in increment.rules.items():
                if stored_rule := counts.rules.get(name) or next(iter(counts.rules.values()), None):
                    stored_rule.merge(PairCounts(draft_cost=rule.draft_cost, judge_cost=rule.judge_cost))
        else:
            counts.merge(increment)
            _limit_names(counts)
            added = increment.compute_total()
            skips: dict[str, int] = {}
            if not count_pairs(added):
                skips |= row.recent_skips
                add_counts(skips, added.skipped)
            row.recent_skips = dict(islice(skips.items(), _MAX_REASONS))
            tolerance = get_guard_settings(session, namespace, increment.version).tolerances.quality
            verdict = judge_quality(counts, tolerance=tolerance or DEFAULT_QUALITY_TOLERANCE).verdict
            row.is_closed = (
                verdict != "not enough evidence" or count_pairs(counts.compute_total()) >= MAX_PAIRS
            )
        row.counts = msgspec.msgpack.encode(counts)
        session.add(row)


def count_pairs(counts: PairCounts) -> int:
    """Return the number of pairs, including those with no readable verdict."""
    return counts.checked.total + counts.judged.total + counts.unjudged


def find_last_shadow_release(session: Session, namespace: str, version: int) -> ReleaseRow | None:
    """Return the last release in which `version` ran as a shadow, or None."""
    return release_log.find_latest_release(
        session, namespace, ReleaseRow.canary_version == version, ReleaseRow.shadow.is_not(None)
    )


def delete_expired(session: Session) -> None:
    """Delete the grants of the versions that were promoted or rolled back."""
    is_running = sa.exists().where(
        Version.namespace == InstanceGrant.namespace,
        Version.number == InstanceGrant.version,
        Version.standing == VersionStanding.CANARY,
    )
    session.execute(sa.delete(InstanceGrant).where(~is_running))


def _limit_names(counts: ShadowCounts) -> None:
    """Bound the number of names, because agents supply them."""
    counts.rules = dict(islice(counts.rules.items(), MAX_ENTRIES + 1))
    for rule in counts.rules.values():
        rule.skipped = dict(islice(rule.skipped.items(), _MAX_REASONS))
        rule.loss_reasons = dict(islice(rule.loss_reasons.items(), _MAX_REASONS))
