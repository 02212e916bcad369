"""Chooses the settings of a draft's shadow run, for its review and its publication."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.analysis.stats.affected_rules import find_model_moves
from control_plane.analysis.stats.shadow_forecast import ShadowForecast, forecast_shadow
from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.common.text_format import format_names
from control_plane.releases import release_log
from control_plane.releases.guard_settings import GuardSettings
from control_plane.releases.plans import Publication
from control_plane.releases.shadow_settings import ShadowOptions, ShadowSettings
from control_plane.telemetry.traffic import RecentTraffic, get_recent_traffic
from control_plane.versions import store
from runtime_agent.protocol.batches import SLOT_S
from runtime_agent.rules import RuleSet
from runtime_agent.rules.pool import Model, find_strongest_model
from runtime_agent.rules.ruleset import Route
from runtime_agent.rules.schema import format_suggestion, quote_value


@dataclass(frozen=True)
class ShadowPlan(ShadowForecast):
    """A shadow run of a draft. `rules` move traffic to another model, and `judges` could judge it."""

    rules: tuple[str, ...]
    judges: tuple[str, ...]
    advice: str
    warnings: tuple[str, ...]


def plan_shadow(
    stable: RuleSet, draft: RuleSet, traffic: RecentTraffic | None, options: ShadowOptions
) -> ShadowPlan | None:
    """Return the plan of a shadow run, or None if `draft` moves no traffic to another model.

    Raises InvalidInputError if `options.judge` is not a chat model of either config.
    """
    if not (moves := find_model_moves(stable, draft)):
        return None
    judges = {name: model for name, model in (draft.models | stable.models).items() if model.kind == "chat"}
    judge = judges.get(options.judge) if options.judge else _choose_judge(stable, draft, moves)
    if judge is None:
        name = options.judge or ""
        message = Message(
            "The judge must be a chat model of stable or of the draft, got %(name)s%(suggestion)s",
            name=quote_value(name),
            suggestion=format_suggestion(name, judges) or ".",
        )
        raise InvalidInputError("invalid_judge", message)
    samples, period_s = (
        (traffic.samples, (traffic.end - traffic.start).total_seconds()) if traffic else ([], 0)
    )
    forecast = forecast_shadow(
        stable, draft, judge, samples, max(SLOT_S, period_s), options.percent, options.cap
    )
    rules = tuple(dict.fromkeys(route.name for _, route in moves))
    advice = Message(
        "This moves traffic to another model on %(rules)s. Start with a shadow stage: the guard advances "
        "such a change only with evidence on quality.",
        rules=format_names(rules),
    )
    warnings = tuple(_iter_judge_warnings(stable, [route for route, _ in moves], judge))
    return ShadowPlan(**vars(forecast), rules=rules, judges=tuple(judges), advice=advice, warnings=warnings)


def add_shadow_stage(
    session: Session, namespace: str, publication: Publication, options: ShadowOptions
) -> Publication:
    """Return `publication` as a shadow run.

    A draft that changes no model has nothing to compare, so it starts at its first canary stage.
    """
    if publication.canary_percent is not None:
        raise InvalidInputError(
            "shadow_and_canary",
            Message("Give a shadow or a canary share, not both. To have a canary follow, give stages."),
        )
    namespaces.get_namespace(session, namespace)
    if (live := release_log.get_live_release(session, namespace)) is None:
        raise ConflictError("no_stable", Message("A shadow needs a stable version. Publish one to everyone."))
    stable, draft = store.load_version_config(live.stable), publication.draft.config
    if stable.hash == draft.hash:
        return replace(publication, guard=GuardSettings())  # there is nothing to publish
    if plan := plan_shadow(stable.rules, draft.rules, get_recent_traffic(session, namespace), options):
        if not options.judge and plan.warnings:
            _require_known_provider(stable.rules, draft.rules, plan)
        return replace(publication, shadow=ShadowSettings.model_validate(plan), warnings=plan.warnings)
    cause = Message("This change moves no traffic to another model, so a shadow run has nothing to compare.")
    stage = publication.guard.get_next_stage(0)
    if stage is None or stage.percent == 100:
        raise InvalidInputError(
            "nothing_to_compare", Message("%(cause)s Publish it as a canary, or to everyone.", cause=cause)
        )
    warning = Message("%(cause)s It starts as a canary.", cause=cause)
    return replace(publication, canary_percent=stage.percent, warnings=(warning,))


def _find_common_providers(stable: RuleSet, draft: RuleSet, moves: list[tuple[Route, Route]]) -> set[str]:
    """Return the providers that the requests of each of `moves` may reach, under either config."""
    return set.intersection(
        *(
            {stable.models[name].provider for name in before.model_names}
            | {draft.models[name].provider for name in after.model_names}
            for before, after in moves
        )
    )


def _choose_judge(stable: RuleSet, draft: RuleSet, moves: list[tuple[Route, Route]]) -> Model | None:
    """Return stable's strongest model, among those of the common providers of `moves` if there is one."""
    providers = _find_common_providers(stable, draft, moves)
    candidates = {name: model for name, model in stable.models.items() if model.provider in providers}
    return find_strongest_model(candidates) or find_strongest_model(stable.models)


def _require_known_provider(stable: RuleSet, draft: RuleSet, plan: ShadowPlan) -> None:
    """Raise InvalidInputError if the default judge would send prompts to a provider outside their route."""
    providers = _find_common_providers(stable, draft, find_model_moves(stable, draft))
    if stable.models[plan.judge].provider not in providers:
        message = Message(
            "%(warning)s To accept that, name the judge. Or change one provider's rules at a time.",
            warning=plan.warnings[0],
        )
        raise InvalidInputError("judge_required", message)


def _iter_judge_warnings(stable: RuleSet, routes: list[Route], judge: Model) -> Iterator[Message]:
    if names := dict.fromkeys(
        route.name
        for route in routes
        if all(stable.models[name].provider != judge.provider for name in route.model_names)
    ):
        yield Message(
            "Prompts and replies of %(rules)s would reach the provider %(provider)s, which they do not reach "
            "today, because %(judge)s is the judge.",
            rules=format_names(names),
            provider=quote_value(judge.provider),
            judge=quote_value(judge.name),
        )
