"""Gateway keys, and teams' budgets."""

from datetime import timedelta
from typing import Annotated

from pydantic import AwareDatetime, Field
from sqlalchemy.orm import Session

from control_plane.access.permissions import Permission
from control_plane.api.blueprint import QueryParameters, RequestBody, api
from control_plane.common.views import View
from control_plane.keys import store, teams
from control_plane.keys.settings import KeySettings
from control_plane.keys.store import KeyState, KeyView, NewKey
from control_plane.keys.teams import TeamView
from control_plane.releases.currency import get_currency
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.telemetry.holder_usage import RefusalView, get_current_usage
from runtime_agent.protocol.keys import BUDGET_PERIODS, BudgetPeriod

_Text = Annotated[str, Field(max_length=200)]


class _SettingsBody(RequestBody, KeySettings):
    expires_at: Annotated[AwareDatetime, Field(strict=False)] | None = None


class NewKeyBody(_SettingsBody):
    """A request to create a gateway key."""

    name: str


class KeyChangeBody(_SettingsBody):
    """The fields of a key to replace. The others stay as they are."""

    revision: int
    """The revision that the edit is based on."""


class RotationBody(RequestBody):
    """A request to replace a key's secret."""

    overlap_s: Annotated[int, Field(ge=0, le=int(store.MAX_OVERLAP.total_seconds()))] = int(
        store.DEFAULT_OVERLAP.total_seconds()
    )
    """How long the earlier secret still works."""


class TeamBody(RequestBody):
    """A request to replace a team's budgets."""

    name: str
    budgets: dict[BudgetPeriod, float]
    revision: int = 0
    """The revision that the edit is based on, which is 0 for a team that never had a budget."""


class KeyQuery(QueryParameters):
    """Filters and keyset pagination for gateway keys."""

    search: _Text = ""
    """A part of the key's name or of its team."""
    team: _Text | None = None
    state: KeyState | None = None
    after: _Text = ""
    """Return only keys whose name sorts after this."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class KeyWithUsage(KeyView):
    """A gateway key, and what gateways have reported of it."""

    spend: dict[BudgetPeriod, float]
    """In the current UTC `day` and `month`."""
    refusals: list[RefusalView]


class KeyList(View):
    """A page of gateway keys."""

    keys: list[KeyWithUsage]
    currency: str


class TeamList(View):
    """A list of teams."""

    teams: list[TeamView]
    currency: str


@api.get("/namespaces/<namespace>/keys")
@require_access(Permission.VIEW)
@api.input(KeyQuery, location="query", arg_name="query")
@api.output(KeyList)
def list_keys(namespace: str, query: KeyQuery) -> KeyList:
    """List gateway keys by name, without their secrets"""
    with get_control_plane().database.begin_read() as session:
        keys = _add_usage(session, namespace, store.list_keys(session, namespace, **dict(query)))
        return KeyList(keys=keys, currency=get_currency(session, namespace))


@api.post("/namespaces/<namespace>/keys")
@require_access(Permission.MANAGE)
@api.input(NewKeyBody, arg_name="body")
@api.output(NewKey, status_code=201)
def create_key(namespace: str, body: NewKeyBody) -> NewKey:
    """Create a gateway key"""
    settings = KeySettings.model_validate(body.model_dump(exclude={"name"}))
    with get_control_plane().delivery.begin_key_change(namespace) as session:
        return store.create_key(session, namespace, body.name, settings, get_actor().name)


@api.get("/namespaces/<namespace>/keys/<name>")
@require_access(Permission.VIEW)
@api.output(KeyWithUsage)
def get_key(namespace: str, name: str) -> KeyWithUsage:
    """Get a gateway key, without its secret"""
    with get_control_plane().database.begin_read() as session:
        return _add_usage(session, namespace, [store.get_key(session, namespace, name)])[0]


@api.patch("/namespaces/<namespace>/keys/<name>")
@require_access(Permission.MANAGE)
@api.input(KeyChangeBody, arg_name="body")
@api.output(KeyView)
def edit_key(namespace: str, name: str, body: KeyChangeBody) -> KeyView:
    """Change a gateway key's team, labels, limits or expiry"""
    changes = body.model_dump(exclude_unset=True, exclude={"revision"})
    with get_control_plane().delivery.begin_key_change(namespace) as session:
        return store.edit_key(session, namespace, name, body.revision, changes, get_actor().name)


@api.post("/namespaces/<namespace>/keys/<name>/rotate")
@require_access(Permission.MANAGE)
@api.input(RotationBody, arg_name="body")
@api.output(NewKey)
def rotate_key(namespace: str, name: str, body: RotationBody) -> NewKey:
    """Replace a gateway key's secret"""
    with get_control_plane().delivery.begin_key_change(namespace, is_urgent=True) as session:
        return store.rotate_key(session, namespace, name, timedelta(seconds=body.overlap_s), get_actor().name)


@api.post("/namespaces/<namespace>/keys/<name>/revoke")
@require_access(Permission.MANAGE)
@api.output(KeyView)
def revoke_key(namespace: str, name: str) -> KeyView:
    """Revoke a gateway key"""
    with get_control_plane().delivery.begin_key_change(namespace, is_urgent=True) as session:
        return store.revoke_key(session, namespace, name, get_actor().name)


@api.get("/namespaces/<namespace>/teams")
@require_access(Permission.VIEW)
@api.output(TeamList)
def list_teams(namespace: str) -> TeamList:
    """List teams and their budgets"""
    with get_control_plane().database.begin_read() as session:
        return TeamList(teams=teams.list_teams(session, namespace), currency=get_currency(session, namespace))


@api.post("/namespaces/<namespace>/teams")
@require_access(Permission.MANAGE)
@api.input(TeamBody, arg_name="body")
@api.output(TeamView)
def set_team_budgets(namespace: str, body: TeamBody) -> TeamView:
    """Replace a team's budgets"""
    with get_control_plane().delivery.begin_key_change(namespace) as session:
        return teams.set_team_budgets(
            session, namespace, body.name, body.revision, body.budgets, get_actor().name
        )


def _add_usage(session: Session, namespace: str, keys: list[KeyView]) -> list[KeyWithUsage]:
    usages = get_current_usage(session, namespace, "key", [key.name for key in keys])
    return [
        KeyWithUsage(
            **dict(key),
            spend=dict.fromkeys(BUDGET_PERIODS, 0.0) | usages[key.name].spend,
            refusals=usages[key.name].list_refusals(),
        )
        for key in keys
    ]
