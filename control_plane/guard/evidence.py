"""Judges a canary stage against the change that it tests, and stores the result."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from control_plane.analysis.stats import reasons
from control_plane.analysis.stats.affected_rules import find_affected_rules, find_model_moves
from control_plane.analysis.stats.embedding_changes import find_changed_embedding_models
from control_plane.analysis.stats.judgement import Cause, Judgement
from control_plane.analysis.stats.verdict import judge_canary
from control_plane.guard import quality_gate
from control_plane.guard.shadow_report import ShadowReport, build_shadow_report
from control_plane.releases.guard_settings import GuardSettings
from control_plane.releases.tables import ReleaseRow
from control_plane.telemetry.shadow_runs import find_last_shadow_release
from control_plane.telemetry.stage_counters import get_canary_counts
from control_plane.versions import store
from control_plane.versions.changes import ConfigChange, diff_configs
from control_plane.versions.tables import Version
from runtime_agent.common.messages import Message
from runtime_agent.rules.ruleset import DEFAULT_RULE, Route

_MAX_LISTED_CHANGES = 3


class _CanaryChange(NamedTuple):
    """What a canary changes. `hashes` identifies the two configs."""

    hashes: tuple[str, str]
    affected_routes: dict[str, Route]
    moved_rules: tuple[str, ...]  # those that give some request to another model
    embedding_models: tuple[str, ...]
    changes: list[ConfigChange]
    currency: str


# The guard reads every running canary each second, which would evict all entries of a smaller LRU cache.
_change_by_namespace: dict[str, _CanaryChange] = {}


def find_shadow_report(
    session: Session, stable: Version, canary: Version, settings: GuardSettings, *, is_live: bool
) -> ShadowReport | None:
    """Return the report on the shadow run of `canary`, or None if it had none."""
    if (release := find_last_shadow_release(session, canary.namespace, canary.number)) is None:
        return None
    change = _get_change(stable, canary)
    return build_shadow_report(
        session, release, change.moved_rules, settings.tolerances.quality, change.currency, is_live=is_live
    )


def judge_stage(
    session: Session,
    release: ReleaseRow,
    stable: Version,
    canary: Version,
    settings: GuardSettings,
    shadow: ShadowReport | None,
) -> Judgement:
    """Return the verdict on the stage `release`, with the cause of a regression."""
    change = _get_change(stable, canary)
    counts = get_canary_counts(session, canary.namespace, release.sequence)
    judgement = judge_canary(
        counts, list(change.affected_routes), settings.tolerances, change.embedding_models, change.currency
    )
    if release.shadow and shadow:
        judgement = quality_gate.judge_shadow_stage(judgement, shadow, settings)
        if judgement.verdict == "worse":
            rule_scopes = shadow.quality.scopes[1:]
            worst = max(rule_scopes, key=lambda scope: (scope.verdict == "worse", scope.losses - scope.wins))
            judgement = replace(judgement, cause=Cause(worst.rule))
    else:
        judgement = quality_gate.judge_canary_quality(
            judgement, counts, change.moved_rules, shadow, settings, release.canary_percent or 0
        )
    if judgement.cause is None:
        return judgement
    cause = _complete_cause(judgement.cause, change)
    reason = reasons.join_sentences([judgement.reason, *reasons.iter_cause_sentences(cause)])
    return replace(judgement, reason=reason, cause=cause)


def encode_evidence(judgement: Judgement, reason: str) -> dict[str, Any]:
    """Return `judgement` as JSON data, with the templates of its remarks and of the release's `reason`."""
    texts = [reason, *(metric.remark for scope in judgement.scopes for metric in scope.metrics)]
    messages = {str(text): _encode_message(text) for text in texts if isinstance(text, Message)}
    return asdict(judgement) | {"messages": messages}


def decode_messages(evidence: dict[str, Any]) -> dict[str, str]:
    """Return the translatable form of each text in the stored `evidence`, keyed by its English text."""
    return {text: _decode_message(fields) for text, fields in evidence.get("messages", {}).items()}


def _get_change(stable: Version, canary: Version) -> _CanaryChange:
    change = _change_by_namespace.get(canary.namespace)
    if change is None or change.hashes != (stable.hash, canary.hash):
        before, after = store.load_version_config(stable), store.load_version_config(canary)
        routes = {route.name: route for route in after.rules.routes}
        change = _change_by_namespace[canary.namespace] = _CanaryChange(
            (stable.hash, canary.hash),
            {name: routes[name] for name in find_affected_rules(before, after)},
            tuple(dict.fromkeys(route.name for _, route in find_model_moves(before.rules, after.rules))),
            find_changed_embedding_models(before.rules, after.rules),
            diff_configs(before.data, after.data),
            before.rules.currency,
        )
    return change


def _complete_cause(cause: Cause, change: _CanaryChange) -> Cause:
    """Add the models of the cause's rule, and the changes to that rule and its models."""
    rule = cause.rule
    if rule is None and len(change.affected_routes) == 1:
        rule = next(iter(change.affected_routes))
    route = change.affected_routes.get(rule or "")
    subjects = {("setting" if rule == DEFAULT_RULE else "route", rule)}
    subjects |= {("model", name) for name in (route.model_names if route else cause.models)}
    related = [entry for entry in change.changes if (entry.subject, entry.name) in subjects]
    return replace(
        cause,
        rule=rule,
        models=cause.models or tuple(route.chains if route else ()),
        changes=tuple(entry.to_message() for entry in (related or change.changes)[:_MAX_LISTED_CHANGES]),
    )


def _encode_message(value: object) -> object:
    if not isinstance(value, Message):
        return value
    return {
        "template": value.template,
        "values": {name: _encode_message(part) for name, part in value.values.items()},
    }


def _decode_message(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    return Message(
        fields["template"], **{name: _decode_message(part) for name, part in fields["values"].items()}
    )
