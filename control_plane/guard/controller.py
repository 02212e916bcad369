"""The guard's control loop.

Its state is in SQL. Each action names the release that it expects, so it takes effect at most once.
"""

from contextlib import suppress
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit
from control_plane.analysis.stats.reasons import join_sentences
from control_plane.audit import GUARD_ACTOR
from control_plane.common.errors import ConflictError, Message
from control_plane.common.text_format import format_names
from control_plane.db.engine import Database, get_utc_now
from control_plane.guard import evidence, rollouts
from control_plane.guard.rollouts import Rollout
from control_plane.namespaces import Namespace
from control_plane.releases import plans
from control_plane.releases.actions import ReleaseService
from control_plane.releases.checks import MAX_REASON_LENGTH
from control_plane.releases.plans import ReleasePlan, ReleasePlanner
from control_plane.releases.tables import GuardRecord
from control_plane.versions.tables import Version, VersionStanding
from runtime_agent.common.background import log
from runtime_agent.protocol.report_schedule import MAX_INTERVAL_S

_INTERVAL_S = 1.0


def evaluate_canaries(database: Database, releases: ReleaseService, started_at: datetime) -> float:
    """Evaluate every running canary, act on its verdict, and return the seconds until the next run.

    `started_at` is when this server started. If a namespace fails, the others are still evaluated, and then
    the first error is raised.
    """
    with database.begin_read() as session:
        canary_query = sa.select(Version.namespace).where(Version.standing == VersionStanding.CANARY)
        names = session.scalars(
            sa.select(Namespace.name).where(canary_query.where(Version.namespace == Namespace.name).exists())
        ).all()
    errors = []
    for name in names:
        try:
            _evaluate_canary(database, releases, name, started_at)
        except Exception as error:  # one namespace's failure must not block the others
            errors.append(error)
    if errors:
        raise errors[0]
    return _INTERVAL_S


def _evaluate_canary(
    database: Database, releases: ReleaseService, namespace: str, started_at: datetime
) -> None:
    with database.begin_read() as session:
        rollout = rollouts.get_rollout(session, namespace)
    if rollout.state != "running" or not rollout.settings.enabled:
        return
    if not (action := _choose_action(rollout, started_at)):
        if _is_waiting_for_person(rollout):
            _record_alert(database, namespace, rollout)
        return
    planner, reason = action
    with suppress(ConflictError):  # a user or another replica acted first
        outcome = releases.apply_plan(
            namespace, _wrap_with_evidence(planner, rollout, reason), GUARD_ACTOR, reason[:MAX_REASON_LENGTH]
        )
        log.info("guard of %s: %s %s", namespace, outcome.message, reason)


def _choose_action(rollout: Rollout, started_at: datetime) -> tuple[ReleasePlanner, str] | None:
    judgement, uptake, expect = rollout.judgement, rollout.uptake, rollout.stage.sequence
    assert judgement is not None
    assert uptake is not None
    prefix = (
        Message("The guard ended the shadow run of version %(number)d.", number=rollout.version)
        if rollout.stage.shadow
        else Message("The guard ended the canary of version %(number)d.", number=rollout.version)
    )
    # After an outage, instances may have expired from the fleet, and each takes one interval to return.
    is_fleet_known = rollout.stage.created_at >= started_at or get_utc_now() >= started_at + timedelta(
        seconds=MAX_INTERVAL_S
    )
    instance_count = uptake.reporting + uptake.silent
    if is_fleet_known and uptake.rejecting and 2 * uptake.rejecting >= instance_count:
        rejection = Message(
            "%(count)d of %(total)d instances rejected it (%(names)s): %(cause)s",
            count=uptake.rejecting,
            total=instance_count,
            names=format_names(uptake.rejecting_names),
            cause=" ".join(str(uptake.rejection).replace("\0", "").split()),
        )
        return plans.plan_rollback(expect), join_sentences([prefix, rejection])
    if judgement.verdict == "worse" and not (
        rollout.stage.shadow and rollout.settings.tolerances.quality is None
    ):
        return plans.plan_rollback(expect), join_sentences([prefix, judgement.reason])
    stage = rollout.settings.get_next_stage(rollout.stage.canary_percent or 0)
    if (
        stage
        and judgement.verdict == "safe"
        and rollout.may_advance_at
        and get_utc_now() >= rollout.may_advance_at
    ):
        planner = (
            plans.plan_promotion(expect) if stage.percent == 100 else plans.plan_ramp(stage.percent, expect)
        )
        return planner, judgement.reason
    return None


def _is_waiting_for_person(rollout: Rollout) -> bool:
    """Whether a rollout that the guard did not act on can move only if a person acts."""
    assert rollout.judgement is not None
    return rollout.judgement.needs_manual_promotion or bool(
        rollout.stage.shadow and rollout.shadow and rollout.shadow.is_closed
    )


def _record_alert(database: Database, namespace: str, rollout: Rollout) -> None:
    """Record, once for each release, that the rollout waits for a person."""
    assert rollout.judgement is not None
    key, sequence = (namespace, rollout.version), rollout.stage.sequence
    with database.begin_read() as session:
        if (record := session.get(GuardRecord, key)) and record.alerted_sequence == sequence:
            return
    with database.begin_write() as session:
        record = session.get(GuardRecord, key) or GuardRecord(
            namespace=namespace, version=rollout.version, settings=rollout.settings.model_dump()
        )
        if record.alerted_sequence != sequence:
            record.alerted_sequence = sequence
            session.add(record)
            details = {
                "sequence": sequence,
                "version": rollout.version,
                "reason": str(rollout.judgement.reason),
            }
            audit.record_event(session, GUARD_ACTOR, "alert.guard_waiting", namespace, **details)


def _wrap_with_evidence(planner: ReleasePlanner, rollout: Rollout, reason: str) -> ReleasePlanner:
    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        release_plan = planner(session, namespace)
        if release_plan.canary is None and rollout.judgement:
            session.merge(
                GuardRecord(
                    namespace=namespace.name,
                    version=rollout.version,
                    settings=rollout.settings.model_dump(),
                    evidence=evidence.encode_evidence(rollout.judgement, reason),
                )
            )
        return release_plan

    return build_plan
