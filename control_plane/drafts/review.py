"""Review of a draft before it is published: its changes, lint findings and replayed cost."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic import SkipValidation
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.analysis.lint import Finding, lint, with_lines
from control_plane.analysis.replay.engine import ReplayResult, replay_traffic
from control_plane.analysis.replay.what_if import WhatIfReport, build_what_if_report
from control_plane.analysis.stats.embedding_changes import find_changed_embedding_models
from control_plane.analysis.stats.forecast import DEFAULT_PERCENT, VerdictForecast, forecast_verdict
from control_plane.analysis.stats.metrics import Tolerances
from control_plane.analysis.stats.reasons import FEW_USERS_ADVICE, join_sentences
from control_plane.common.views import View
from control_plane.drafts.guard_warning import build_guard_warning
from control_plane.drafts.shadow_plan import ShadowPlan, plan_shadow
from control_plane.releases import checks, release_log
from control_plane.releases.shadow_settings import ShadowOptions
from control_plane.telemetry import fleet, old_agents, rollups
from control_plane.telemetry.traffic import DEFAULT_PERIOD, RecentTraffic, get_recent_traffic
from control_plane.versions import store
from control_plane.versions.changes import ConfigChange, diff_configs
from control_plane.versions.draft import Draft
from control_plane.versions.store import VersionView
from runtime_agent.common.messages import Message
from runtime_agent.protocol.batches import SLOT_S
from runtime_agent.protocol.features import find_config_features
from runtime_agent.protocol.stats import CallStats
from runtime_agent.rules import Config


class DraftReview(View):
    """A draft compared with the live stable version."""

    hash: str
    live: VersionView | None
    """The stable version that the draft is compared with."""
    unchanged: bool
    needs_approval: bool
    changes: list[ConfigChange]
    warnings: list[SkipValidation[str]]
    lint: list[Finding]
    replay: ReplayResult | None
    """A replay of recent traffic through both configs. Null if agents have reported no traffic."""
    forecast: VerdictForecast | None
    """The time that a canary needs for a verdict. Null with no traffic, or if an embedding model changes."""
    guard_warning: SkipValidation[str | None]
    """Set if the replayed cost rises past the tolerance, so that the guard would roll a canary back."""
    shadow: ShadowPlan | None
    """The suggested shadow stage. Null unless the draft moves traffic to another model."""


class DraftWhatIf(View):
    """The estimated cost of each rule in a draft on other models."""

    what_if: WhatIfReport | None
    """Null if agents have reported no traffic."""


def review_draft(
    session: Session,
    namespace: str,
    draft: Draft,
    canary_percent: float = DEFAULT_PERCENT,
    tolerances: Tolerances | None = None,
    shadow_options: ShadowOptions | None = None,
) -> DraftReview:
    """Diff, lint and replay `draft` against the namespace's live stable version, and forecast its canary."""
    needs_approval = namespaces.get_namespace(session, namespace).protected
    live = release_log.get_live_release(session, namespace)
    stable = store.load_version_config(live.stable) if live else None
    traffic = get_recent_traffic(session, namespace)
    tolerances = tolerances or Tolerances()
    replay = replay_traffic(draft.config, stable, traffic.samples, is_sample=True) if traffic else None
    forecast = shadow = None
    if stable and stable.hash != draft.config.hash:
        shadow = plan_shadow(stable.rules, draft.config.rules, traffic, shadow_options or ShadowOptions())
    if stable and traffic and stable.hash != draft.config.hash:
        forecast = _forecast_canary(
            session, namespace, stable, draft.config, traffic, canary_percent, tolerances
        )
    if forecast and shadow and forecast.duration_s is None and forecast.suggested_percent is None:
        forecast = replace(forecast, summary=join_sentences([forecast.summary, FEW_USERS_ADVICE]))
    return DraftReview(
        forecast=forecast,
        shadow=shadow,
        hash=draft.config.hash,
        live=VersionView.model_validate(live.stable) if live else None,
        unchanged=stable is not None and stable.hash == draft.config.hash,
        needs_approval=needs_approval,
        changes=diff_configs(stable.data if stable else {}, draft.config.data),
        warnings=[
            *_iter_currency_warnings(stable, draft.config),
            *checks.iter_publish_warnings(session, draft.config, live),
            *old_agents.list_warnings(session, namespace, find_config_features(draft.config.data)),
        ],
        lint=with_lines(
            lint(draft.config, fleet.get_bound_providers(session, namespace), draft.source), draft.source
        ),
        replay=replay,
        guard_warning=build_guard_warning(replay, tolerances.cost) if replay else None,
    )


def _iter_currency_warnings(stable: Config | None, draft: Config) -> Iterator[str]:
    if stable and stable.rules.currency != draft.rules.currency:
        yield Message(
            "The currency changes from %(before)s to %(after)s. Nothing is converted: past spend, budgets "
            "and cost comparisons keep their numbers.",
            before=stable.rules.currency,
            after=draft.rules.currency,
        )


def _forecast_canary(
    session: Session,
    namespace: str,
    stable: Config,
    draft: Config,
    traffic: RecentTraffic,
    percent: float,
    tolerances: Tolerances,
) -> VerdictForecast | None:
    if find_changed_embedding_models(stable.rules, draft.rules):
        return None  # such a canary is never judged safe
    totals = rollups.get_recent_totals(session, namespace, "arm", DEFAULT_PERIOD).get("stable", CallStats())
    period_s = max(SLOT_S, (traffic.end - traffic.start).total_seconds())
    return forecast_verdict(stable, draft, traffic.samples, period_s, totals, percent, tolerances)


def compare_draft_models(session: Session, namespace: str, draft: Draft) -> DraftWhatIf:
    """Price the recent traffic of each rule in `draft` on each of its other models."""
    namespaces.get_namespace(session, namespace)
    traffic = get_recent_traffic(session, namespace)
    return DraftWhatIf(what_if=build_what_if_report(draft.config, traffic.samples) if traffic else None)
