"""Disabling and enabling a model. The set of disabled models belongs to the release, not to a version."""

from collections import defaultdict
from datetime import datetime

from pydantic import SkipValidation
from sqlalchemy.orm import Session

from control_plane.common.errors import InvalidInputError, Message
from control_plane.common.views import View
from control_plane.namespaces import Namespace
from control_plane.releases import checks, release_log
from control_plane.releases.plans import ReleasePlan, ReleasePlanner
from control_plane.releases.release_log import LiveRelease
from control_plane.releases.tables import ReleaseAction, ReleaseRow
from control_plane.versions import store
from runtime_agent.rules import RuleSet
from runtime_agent.rules.schema import format_suggestion, quote_value


class DisabledModel(View):
    """A disabled model, and who disabled it."""

    model: str
    author: str
    reason: str
    created_at: datetime


class ModelState(View):
    """A model of the live release, and the effect of disabling it."""

    name: str
    disabled: DisabledModel | None
    route_count: int
    """The number of routes that use it, in either arm."""
    warnings: list[SkipValidation[str]]
    """What fails while this model is disabled."""
    blocked_routes: list[str]
    """The routes that have no model left while this one is disabled."""


def list_disabled_models(session: Session, live: LiveRelease) -> list[DisabledModel]:
    """Return the disabled models, sorted by name."""
    disabled_models = []
    for name in sorted(live.disabled_models):
        # The last release that names a disabled model disabled it, unless it was adopted from etcd.
        is_source = (ReleaseRow.model == name) & (ReleaseRow.action == ReleaseAction.DISABLE)
        release = release_log.find_latest_release(session, live.stable.namespace, is_source) or live.release
        disabled_models.append(
            DisabledModel(
                model=name, author=release.author, reason=release.reason, created_at=release.created_at
            )
        )
    return disabled_models


def list_model_states(session: Session, live: LiveRelease) -> list[ModelState]:
    """Return each model of either arm, followed by any other disabled model."""
    disabled = {entry.model: entry for entry in list_disabled_models(session, live)}
    arms = _compile_arms(live)
    route_names = defaultdict(set)
    for route in (route for rules in arms.values() for route in rules.routes):
        for name in route.model_names:
            route_names[name].add(route.name)
    states = []
    for name in dict.fromkeys([*(name for rules in arms.values() for name in rules.models), *disabled]):
        warnings, blocked_routes = _find_impact(arms, name, live)
        states.append(
            ModelState(
                name=name,
                disabled=disabled.get(name),
                route_count=len(route_names[name]),
                warnings=list(warnings),
                blocked_routes=blocked_routes,
            )
        )
    return states


def plan_model_change(name: str, reason: str, *, disable: bool) -> ReleasePlanner:
    """Return a planner that disables or enables the model `name`. Disabling requires a `reason`.

    It takes no expected sequence: it is idempotent, and overwrites no other change.
    """

    def build_plan(session: Session, namespace: Namespace) -> ReleasePlan:
        live = release_log.require_live_release(session, namespace.name)
        arms = _compile_arms(live)
        known_names = live.disabled_models.union(*(rules.models for rules in arms.values()))
        if name not in known_names:
            raise InvalidInputError(
                "no_model",
                Message(
                    "The live release has no model %(name)s%(suggestion)s",
                    name=quote_value(name),
                    suggestion=format_suggestion(name, known_names) or ".",
                ),
            )
        checks.validate_reason(reason, required=disable)
        if disable:
            message, action = Message("The model %(name)s is disabled.", name=name), ReleaseAction.DISABLE
        else:
            message, action = Message("The model %(name)s is enabled.", name=name), ReleaseAction.ENABLE
        if disable == (name in live.disabled_models):
            return ReleasePlan(Message("Nothing was changed. %(state)s", state=message))
        warnings = _find_impact(arms, name, live)[0] if disable else []
        return ReleasePlan(
            message,
            action,
            live.stable,
            live.canary,
            tuple(warnings),
            disabled_models=live.disabled_models ^ {name},
            model=name,
        )

    return build_plan


def _compile_arms(live: LiveRelease) -> dict[int, RuleSet]:
    return {version.number: store.load_version_config(version).rules for version in live.versions}


def _find_impact(arms: dict[int, RuleSet], name: str, live: LiveRelease) -> tuple[list[Message], list[str]]:
    """Return the warnings about disabling `name`, and the names of its routes that have no model left."""
    warnings: list[Message] = []
    route_names: list[str] = []
    if live.shadow and name == live.shadow.judge:
        warnings.append(Message("The shadow run pauses, because %(name)s is its judge.", name=name))
    for number, rules in arms.items():
        if live.shadow and number != live.stable.number:
            continue  # a shadow serves no request
        routes = [
            route
            for route in rules.list_blocked_routes(live.disabled_models | {name})
            if name in route.model_names
        ]
        route_names += [route.name for route in routes]
        label = Message("Version %(number)d", number=number)
        warnings += checks.iter_blocked_route_warnings(label, routes)
        if name in rules.models and rules.models[name].kind == "embedding" and number == min(arms):
            warnings.append(
                Message("Embedding requests for %(name)s fail: they have no fallback.", name=name)
            )
    return warnings, list(dict.fromkeys(route_names))
