"""The Keys pages, which manage gateway keys and teams' budgets."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from flask import flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from control_plane.access.permissions import Permission
from control_plane.common.errors import DomainError, InvalidInputError, Message
from control_plane.common.key_input import format_amount, parse_amount, parse_labels
from control_plane.console import forms
from control_plane.console.blueprint import console
from control_plane.console.localization import gettext
from control_plane.console.settings import FORM_ERRORS, render_settings_page
from control_plane.keys import store, teams
from control_plane.keys.settings import KeySettings
from control_plane.keys.store import KeyState, NewKey
from control_plane.keys.teams import TeamView
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.telemetry.holder_usage import get_current_usage
from runtime_agent.protocol.keys import BUDGET_PERIODS, BudgetPeriod

_PAGE_SIZE = 50
_STATES: dict[str, KeyState] = {"active": "active", "expired": "expired", "revoked": "revoked"}


@console.get("/n/<namespace>/keys")
@require_access(Permission.VIEW)
def list_keys(namespace: str) -> ResponseReturnValue:
    """Render a page of keys, and the teams, with their spend against their budgets."""
    search, state = request.args.get("search", "").strip()[:200], request.args.get("state", "active")
    after = request.args.get("after", "")[:200]
    with get_control_plane().database.begin_read() as session:
        keys = store.list_keys(
            session, namespace, search=search, state=_STATES.get(state), after=after, limit=_PAGE_SIZE + 1
        )
        team_views = [
            team for team in teams.list_teams(session, namespace) if search.lower() in team.name.lower()
        ]
        team_names = [team.name for team in team_views[:_PAGE_SIZE]]
        usages = {
            "key_usage": get_current_usage(session, namespace, "key", [key.name for key in keys]),
            "team_usage": get_current_usage(session, namespace, "team", team_names),
        }
    return render_template(
        "keys.html", keys=keys, teams=team_views, page_size=_PAGE_SIZE, search=search, state=state, **usages
    )


@console.get("/n/<namespace>/new-key")
@require_access(Permission.MANAGE)
def show_new_key_form(namespace: str) -> ResponseReturnValue:
    """Render the form that creates a key."""
    return render_settings_page("key_new.html", fields={})


@console.post("/n/<namespace>/new-key")
@require_access(Permission.MANAGE)
def create_key(namespace: str) -> ResponseReturnValue:
    """Create a key, and display its secret once."""
    try:
        name, settings = request.form["name"].strip(), _parse_settings(request.form)
        with get_control_plane().delivery.begin_key_change(namespace) as session:
            new_key = store.create_key(session, namespace, name, settings, get_actor().name)
    except FORM_ERRORS as error:
        return render_settings_page("key_new.html", error, fields=request.form)
    return _render_key(namespace, name, new_key=new_key)


@console.get("/n/<namespace>/keys/<name>")
@require_access(Permission.VIEW)
def show_key(namespace: str, name: str) -> ResponseReturnValue:
    """Render a key's spend and settings."""
    return _render_key(namespace, name)


@console.post("/n/<namespace>/keys/<name>")
@require_access(Permission.MANAGE)
def edit_key(namespace: str, name: str) -> ResponseReturnValue:
    """Save a key's settings, unless they changed after the form was rendered."""
    form = request.form
    try:
        changes, revision = dict(_parse_settings(form)), forms.parse_int(form, "revision")
        with get_control_plane().delivery.begin_key_change(namespace) as session:
            # The form has only the date, so an untouched field keeps the time.
            if form.get("expires") == _format_settings(store.get_key(session, namespace, name))["expires"]:
                del changes["expires_at"]
            store.edit_key(session, namespace, name, revision, changes, get_actor().name)
    except FORM_ERRORS as error:
        return _render_key(namespace, name, error)
    flash(gettext("Saved %(name)s.", name=name), "success")
    return redirect(url_for("console.show_key", namespace=namespace, name=name))


@console.post("/n/<namespace>/keys/<name>/rotate")
@require_access(Permission.MANAGE)
def rotate_key(namespace: str, name: str) -> ResponseReturnValue:
    """Replace a key's secret, and display the new one once."""
    overlap_s = min(forms.parse_int(request.form, "overlap_s"), store.MAX_OVERLAP.total_seconds())
    with get_control_plane().delivery.begin_key_change(namespace, is_urgent=True) as session:
        new_key = store.rotate_key(session, namespace, name, timedelta(seconds=overlap_s), get_actor().name)
    return _render_key(namespace, name, new_key=new_key)


@console.post("/n/<namespace>/keys/<name>/revoke")
@require_access(Permission.MANAGE)
def revoke_key(namespace: str, name: str) -> ResponseReturnValue:
    """Revoke a key, and redirect to the list."""
    with get_control_plane().delivery.begin_key_change(namespace, is_urgent=True) as session:
        store.revoke_key(session, namespace, name, get_actor().name)
    flash(gettext("The key %(name)s was revoked.", name=name), "success")
    return redirect(url_for("console.list_keys", namespace=namespace))


@console.get("/n/<namespace>/team")
@require_access(Permission.MANAGE)
def show_team_form(namespace: str) -> ResponseReturnValue:
    """Render the budgets of the team that the query string names."""
    name = request.args["name"]
    with get_control_plane().database.begin_read() as session:
        matches = (team for team in teams.list_teams(session, namespace) if team.name == name)
        team = next(matches, TeamView(name=name))
    fields = _format_budgets(team.budgets) | {"revision": team.revision}
    return render_settings_page("key_team.html", name=name, fields=fields)


@console.post("/n/<namespace>/team")
@require_access(Permission.MANAGE)
def set_team_budgets(namespace: str) -> ResponseReturnValue:
    """Save a team's budgets, unless they changed after the form was rendered."""
    name, form = request.args["name"], request.form
    try:
        revision, budgets = forms.parse_int(form, "revision"), _parse_budgets(form)
        with get_control_plane().delivery.begin_key_change(namespace) as session:
            teams.set_team_budgets(session, namespace, name, revision, budgets, get_actor().name)
    except FORM_ERRORS as error:
        return render_settings_page("key_team.html", error, name=name, fields=form)
    flash(gettext("Saved %(name)s.", name=name), "success")
    return redirect(url_for("console.list_keys", namespace=namespace))


def _render_key(
    namespace: str, name: str, error: DomainError | None = None, new_key: NewKey | None = None
) -> ResponseReturnValue:
    with get_control_plane().database.begin_read() as session:
        key = store.get_key(session, namespace, name)
        usage = get_current_usage(session, namespace, "key", [name])[name]
    fields = request.form if error else _format_settings(key) | {"revision": key.revision}
    return render_settings_page("key.html", error, key=key, new_key=new_key, fields=fields, usage=usage)


def _parse_settings(form: Mapping[str, str]) -> KeySettings:
    return KeySettings(
        team=form.get("team", "").strip() or None,
        labels=parse_labels(_split_lines(form.get("labels", ""))),
        intents=list(dict.fromkeys(_split_lines(form.get("intents", "")))),
        rpm=forms.parse_optional_int(form, "rpm"),
        tpm=forms.parse_optional_int(form, "tpm"),
        budgets=_parse_budgets(form),
        expires_at=_parse_date(text) if (text := form.get("expires")) else None,
    )


def _parse_budgets(form: Mapping[str, str]) -> dict[BudgetPeriod, float]:
    return {period: parse_amount(text) for period in BUDGET_PERIODS if (text := form.get(period, "").strip())}


def _parse_date(text: str) -> datetime:
    try:
        return datetime.combine(date.fromisoformat(text), time(), UTC)
    except ValueError:
        message = Message(
            "The expiry must be a date such as 2030-01-31, got %(value)s.", value=forms.quote_input(text)
        )
        raise InvalidInputError("invalid_expiry", message) from None


def _split_lines(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.splitlines())))


def _format_settings(settings: KeySettings) -> dict[str, Any]:
    return _format_budgets(settings.budgets) | {
        "team": settings.team or "",
        "labels": "\n".join(f"{name}={value}" for name, value in settings.labels.items()),
        "intents": "\n".join(settings.intents),
        "rpm": settings.rpm or "",
        "tpm": settings.tpm or "",
        "expires": settings.expires_at.date().isoformat() if settings.expires_at else "",
    }


def _format_budgets(budgets: Mapping[BudgetPeriod, float]) -> dict[str, Any]:
    return {period: format_amount(amount) for period, amount in budgets.items()}
