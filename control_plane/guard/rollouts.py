"""The progress or final result of a canary rollout."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.analysis.stats.judgement import Judgement
from control_plane.audit import GUARD_ACTOR
from control_plane.common.errors import Message, NotFoundError
from control_plane.common.views import View
from control_plane.guard import evidence
from control_plane.guard.shadow_report import ShadowReport
from control_plane.releases import release_log
from control_plane.releases.guard_settings import GuardSettings, get_guard_settings
from control_plane.releases.release_log import LiveRelease, ReleaseView
from control_plane.releases.tables import GuardRecord, ReleaseRow
from control_plane.telemetry import fleet
from control_plane.telemetry.fleet import ReleaseAdoption
from control_plane.versions.tables import Version


class Rollout(View):
    """The state of one canary version's rollout."""

    version: int
    state: Literal["running", "promoted", "rolled_back"]
    settings: GuardSettings
    started_at: datetime
    stage: ReleaseView
    """The last release that included the canary. Counters reset with each release."""
    ended_by: ReleaseView | None = None
    judgement: Judgement | None = None
    """The current verdict. For an ended canary, the verdict that the guard acted on, if it did."""
    observed_percent: float | None = None
    """The share of this stage's requests that the canary served."""
    uptake: ReleaseAdoption | None = None
    may_advance_at: datetime | None = None
    """When the stage's minimum duration ends. Null if no stage follows."""
    shadow: ShadowReport | None = None
    """The version's shadow run, if it has or had one. It is the current stage if `stage.shadow` is set."""


def get_rollout(session: Session, namespace: str, version: int | None = None) -> Rollout:
    """Return the rollout of `version`, by default the latest canary, or raise NotFoundError."""
    rollout = find_rollout(session, namespace, version)
    if rollout is None:
        message = (
            Message("Version %(number)d has never been a canary.", number=version)
            if version
            else Message("%(namespace)s has never had a canary.", namespace=namespace)
        )
        raise NotFoundError("no_canary", message)
    return rollout


def find_rollout(session: Session, namespace: str, version: int | None = None) -> Rollout | None:
    """Return the rollout of `version`, by default the latest canary, or None if there is none."""
    release_query = sa.select(ReleaseRow).where(ReleaseRow.namespace == namespace)
    version = version or session.scalar(
        sa.select(sa.func.max(ReleaseRow.canary_version)).where(ReleaseRow.namespace == namespace)
    )
    if version is None:
        return None
    stages = session.scalars(
        release_query.where(ReleaseRow.canary_version == version).order_by(ReleaseRow.sequence)
    ).all()
    if not stages:
        return None
    ending_release = session.scalar(
        release_query.where(ReleaseRow.sequence > stages[-1].sequence).order_by(ReleaseRow.sequence).limit(1)
    )
    settings = get_guard_settings(session, namespace, version)
    common_fields = {
        "version": version,
        "settings": settings,
        "started_at": stages[0].created_at,
        "stage": stages[-1],
    }
    if ending_release is None:
        return Rollout.model_validate(
            common_fields
            | _compute_progress(session, release_log.resolve_release(session, stages[-1]), settings)
        )
    state = "promoted" if ending_release.stable_version == version else "rolled_back"
    ended_by = restore_reason(session, namespace, ReleaseView.model_validate(ending_release))
    stored_evidence = _find_evidence(session, namespace, version)
    stable, canary = release_log.resolve_release(session, stages[-1]).versions
    shadow = evidence.find_shadow_report(session, stable, canary, settings, is_live=False)
    rollout = Rollout.model_validate(
        common_fields | {"state": state, "judgement": stored_evidence or None, "shadow": shadow}
    )
    # Set after validation, which would convert each Message to a plain string.
    judgement = rollout.judgement and _restore_remarks(rollout.judgement, stored_evidence)
    return rollout.model_copy(update={"ended_by": ended_by, "judgement": judgement})


def find_latest_verdict(session: Session, live: LiveRelease) -> Judgement | None:
    """Return the latest "safe" or "worse" verdict on the running canary, in this stage or an earlier one."""
    assert live.canary is not None
    canary = live.canary.version
    settings = get_guard_settings(session, canary.namespace, canary.number)
    stable = _get_baseline(session, live, fleet.get_release_adoption(session, live.release))
    shadow = evidence.find_shadow_report(session, stable, canary, settings, is_live=False)
    stages = session.scalars(
        sa.select(ReleaseRow)
        .where(ReleaseRow.namespace == canary.namespace, ReleaseRow.canary_version == canary.number)
        .order_by(ReleaseRow.sequence.desc())
    ).all()
    judgements = (evidence.judge_stage(session, stage, stable, canary, settings, shadow) for stage in stages)
    return next((judgement for judgement in judgements if judgement.verdict != "not enough evidence"), None)


def restore_reason(session: Session, namespace: str, release: ReleaseView) -> ReleaseView:
    """Return `release` with a translatable reason, if the guard ended a rollout with it."""
    if release.author != GUARD_ACTOR or release.canary_version:
        return release
    previous = release_log.find_latest_release(session, namespace, ReleaseRow.sequence < release.sequence)
    version = previous.canary_version if previous else None
    messages = evidence.decode_messages(_find_evidence(session, namespace, version))
    return release.model_copy(update={"reason": messages.get(release.reason, release.reason)})


def _get_baseline(session: Session, live: LiveRelease, adoption: ReleaseAdoption) -> Version:
    """Return the version that the canary runs beside. Agents that refused stable keep an earlier one."""
    number = adoption.baseline_version or live.stable.number
    return session.get(Version, (live.stable.namespace, number)) or live.stable


def _find_evidence(session: Session, namespace: str, version: int | None) -> dict[str, Any]:
    """Return the evidence on which the guard ended the rollout of `version`. It is empty if it did not."""
    record = session.get(GuardRecord, (namespace, version)) if version else None
    return (record.evidence if record else None) or {}


def _restore_remarks(judgement: Judgement, stored_evidence: dict[str, Any]) -> Judgement:
    """Return `judgement` with translatable remarks in place of the stored English ones."""
    messages = evidence.decode_messages(stored_evidence)
    scopes = []
    for scope in judgement.scopes:
        metrics = (
            replace(metric, remark=messages.get(metric.remark or "", metric.remark))
            for metric in scope.metrics
        )
        scopes.append(replace(scope, metrics=tuple(metrics)))
    return replace(judgement, scopes=tuple(scopes))


def _compute_progress(session: Session, live: LiveRelease, settings: GuardSettings) -> dict[str, object]:
    release, canary = live.release, live.canary
    assert canary is not None
    adoption = fleet.get_release_adoption(session, release)
    stable = _get_baseline(session, live, adoption)
    shadow = evidence.find_shadow_report(
        session, stable, canary.version, settings, is_live=bool(canary.shadow)
    )
    judgement = evidence.judge_stage(session, release, stable, canary.version, settings, shadow)
    all_traffic = judgement.scopes[0]
    requests = all_traffic.stable_requests + all_traffic.canary_requests
    min_duration = timedelta(seconds=0 if canary.shadow else settings.get_min_duration_s(canary.percent))
    return {
        "state": "running",
        "judgement": judgement,
        "observed_percent": 100 * all_traffic.canary_requests / requests if requests else None,
        "shadow": shadow,
        "uptake": adoption,
        "may_advance_at": release.created_at + min_duration
        if settings.get_next_stage(canary.percent)
        else None,
    }
