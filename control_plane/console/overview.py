"""The Overview page, and the actions that change the live release."""

from collections.abc import Callable
from typing import Any

from flask import flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access.permissions import OpenAccess, Permission
from control_plane.common.errors import ConflictError, ForbiddenError, Message
from control_plane.console import forms, sessions
from control_plane.console.blueprint import NAVIGATION_TABS, NavigationTab, console, list_visible_namespaces
from control_plane.console.errors import flash_client_errors
from control_plane.console.localization import translate
from control_plane.console.traffic_map import lay_out_map
from control_plane.db.engine import get_utc_now
from control_plane.guard import rollouts
from control_plane.guard.confirmation import require_confirmation
from control_plane.insights.periods import TimeWindow
from control_plane.insights.traffic_flows import compute_flows
from control_plane.insights.traffic_metrics import compute_success_rate
from control_plane.releases import approvals, plans, release_log
from control_plane.releases.actions import ReleaseOutcome
from control_plane.releases.audit_messages import describe_release
from control_plane.releases.plans import ReleasePlanner
from control_plane.releases.rollback_effects import find_rollback_effect
from control_plane.releases.shadow_settings import ShadowOptions
from control_plane.releases.status import NamespaceStatus
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.telemetry import fleet, rollups

NAVIGATION_TABS.append(NavigationTab(10, Message("Overview"), "console.show_overview"))
console.add_app_template_global(describe_release)
console.add_app_template_global(lay_out_map)


@console.get("/")
@require_access(OpenAccess.AUTHENTICATED)
def redirect_to_overview() -> ResponseReturnValue:
    """Redirect to the overview of the user's default namespace. Respond with 403 if they have no role."""
    namespace = sessions.select_default_namespace(list_visible_namespaces())
    if namespace is None:
        raise ForbiddenError(
            "no_role", Message("You have no role in any namespace yet. Ask an admin for one.")
        )
    return redirect(url_for("console.show_overview", namespace=namespace))


@console.get("/n/<namespace>")
@require_access(Permission.VIEW)
def show_overview(namespace: str) -> ResponseReturnValue:
    """Render the traffic map, the live release, its rollout, open proposals and recent activity."""
    sessions.store_last_namespace(namespace)
    return render_template("overview.html", **_build_context(namespace))


@console.get("/n/<namespace>/live")
@require_access(Permission.VIEW)
def poll_overview(namespace: str) -> ResponseReturnValue:
    """Render the fragments that the overview polls for.

    The controls are included only if the release has changed, which preserves typed input and focus.
    """
    context = _build_context(namespace)
    has_state_changed = request.args.get("drawn") != context["state_key"]
    return render_template("overview_update.html", has_state_changed=has_state_changed, **context)


@console.post("/n/<namespace>/ramp")
@require_access(Permission.PUBLISH)
def ramp_canary(namespace: str) -> ResponseReturnValue:
    """Set the canary's traffic share to the posted `percent`."""
    return _apply_canary_action(
        namespace,
        lambda expected_sequence: plans.plan_ramp(
            forms.parse_percent(request.form, "percent"), expected_sequence
        ),
    )


@console.post("/n/<namespace>/shadow")
@require_access(Permission.PUBLISH)
def raise_shadow_cap(namespace: str) -> ResponseReturnValue:
    """Set the shadow's spending cap to the posted `cap`."""
    return _apply_release_action(
        namespace,
        lambda expected_sequence: plans.plan_shadow_change(
            None, forms.parse_model(ShadowOptions, {"cap": request.form["cap"]}).cap, expected_sequence
        ),
    )


@console.post("/n/<namespace>/promote")
@require_access(Permission.PUBLISH)
def promote_canary(namespace: str) -> ResponseReturnValue:
    """Promote the canary to stable."""
    return _apply_canary_action(namespace, plans.plan_promotion)


@console.post("/n/<namespace>/rollback")
@require_access(Permission.ROLL_BACK)
def roll_back_release(namespace: str) -> ResponseReturnValue:
    """Roll back one step, or to the version in the optional field `to`, with an optional `reason`."""
    with flash_client_errors():
        expect, to = forms.parse_int(request.form, "expect"), forms.parse_optional_int(request.form, "to")
        status = get_control_plane().get_status(namespace)
        # A change of share does not make it another canary.
        if (
            status.release
            and status.canary
            and request.form.get("canary") == str(status.canary.number)
            and not to
        ):
            expect = status.release.sequence
        reason = request.form.get("reason", "")
        flash_outcome(get_control_plane().releases.roll_back(namespace, expect, to, get_actor().name, reason))
    return redirect(url_for("console.show_overview", namespace=namespace))


@console.post("/n/<namespace>/conflict")
@require_access(Permission.MANAGE)
def resolve_conflict(namespace: str) -> ResponseReturnValue:
    """Adopt or replace a release in etcd that is newer than the database's."""
    adopt = request.form["choice"] == "adopt"
    return _apply_release_action(
        namespace,
        lambda expected_sequence: plans.plan_conflict_resolution(
            expected_sequence, get_actor().name, adopt=adopt
        ),
        allow_conflict=True,
    )


def flash_outcome(outcome: ReleaseOutcome) -> None:
    """Flash the message and warnings of `outcome`.

    A delivery failure is omitted, because the overview displays it until delivery succeeds.
    """
    if outcome.delivered or not outcome.changed:
        flash(translate(outcome.message), "success" if outcome.changed else "info")
    for warning in outcome.warnings if outcome.delivered else outcome.warnings[:-1]:
        flash(translate(warning), "warning")


def _apply_canary_action(
    namespace: str, create_planner: Callable[[int], ReleasePlanner]
) -> ResponseReturnValue:
    """Apply a ramp or a promotion, or render a confirmation page if the canary was judged worse."""
    with flash_client_errors():
        planner = require_confirmation(
            create_planner(forms.parse_int(request.form, "expect")), is_confirmed="force" in request.form
        )
        try:
            flash_outcome(get_control_plane().releases.apply_plan(namespace, planner, get_actor().name))
        except ConflictError as error:
            if error.code != "canary_worse":
                raise
            return render_template("confirm_worse.html", message=error.message), 409
    return redirect(url_for("console.show_overview", namespace=namespace))


def _apply_release_action(
    namespace: str, create_planner: Callable[[int], ReleasePlanner], *, allow_conflict: bool = False
) -> ResponseReturnValue:
    with flash_client_errors():
        planner = create_planner(forms.parse_int(request.form, "expect"))
        flash_outcome(
            get_control_plane().releases.apply_plan(
                namespace, planner, get_actor().name, allow_conflict=allow_conflict
            )
        )
    return redirect(url_for("console.show_overview", namespace=namespace))


def _build_context(namespace: str) -> dict[str, Any]:
    status = get_control_plane().get_status(namespace)
    with get_control_plane().database.begin_read() as session:
        fleet_view = fleet.get_fleet(session, namespace, limit=1)
        flows = compute_flows(session, namespace, [entry.model for entry in status.disabled_models])
        today = TimeWindow.from_dates(session, namespace, str(get_utc_now().date()), None)
        releases = release_log.list_releases(session, namespace, limit=6)
        # Disabling or enabling a model leaves the live versions as they are.
        version_release = next((release for release in releases if release.model is None), None)
        return {
            "rollback_effect": version_release and find_rollback_effect(session, namespace, version_release),
            "flows": flows,
            "success_rate": compute_success_rate(flows.total) if flows else None,
            "spend_today": sum(stats.cost for stats in today.query_totals("arm").values()),
            "has_traffic": flows is not None or rollups.get_first_day(session, namespace, "arm") is not None,
            "status": status,
            "state_key": _compute_state_key(status),
            "fleet": fleet_view,
            "releases": [rollouts.restore_reason(session, namespace, release) for release in releases],
            "rollout": rollouts.find_rollout(session, namespace),
            "proposals": approvals.list_open_proposals(session, namespace),
        }


def _compute_state_key(status: NamespaceStatus) -> str:
    sequences = "-".join(str(release.sequence) for release in (status.release, status.foreign) if release)
    return f"{sequences}-pending" if status.delivery_fault and not status.delivered else sequences
