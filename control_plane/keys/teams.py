"""Teams and their budgets. A team exists once a key names it, or it has a budget."""

import sqlalchemy as sa
from pydantic import Field
from sqlalchemy.orm import Session

from control_plane import audit, namespaces
from control_plane.common.views import View
from control_plane.keys.document import advance_sequence
from control_plane.keys.settings import check_budgets, check_revision, check_text
from control_plane.keys.store import build_state_expression
from control_plane.keys.tables import GatewayKey, Team
from runtime_agent.protocol.keys import BudgetPeriod


class TeamView(View):
    """A team."""

    name: str
    revision: int = 0
    """Increases with each edit, which must name the revision that it is based on."""
    budgets: dict[BudgetPeriod, float] = Field(default={})
    """The most that the team's keys may spend together in a UTC `day` or `month`."""
    key_count: int = 0
    """The number of active keys."""


def list_teams(session: Session, namespace: str) -> list[TeamView]:
    """Return the teams that have an active key or have had a budget, by name."""
    namespaces.get_namespace(session, namespace)
    counts = (
        sa.select(GatewayKey.team, sa.func.count())
        .where(GatewayKey.namespace == namespace, build_state_expression() == "active")
        .group_by(GatewayKey.team)
    )
    key_counts = {name: count for name, count in session.execute(counts) if name}
    teams = {name: TeamView(name=name, key_count=count) for name, count in key_counts.items()}
    for row in session.scalars(sa.select(Team).filter_by(namespace=namespace)):
        teams[row.name] = TeamView(
            name=row.name, revision=row.revision, budgets=row.budgets, key_count=key_counts.get(row.name, 0)
        )
    return [teams[name] for name in sorted(teams)]


def set_team_budgets(
    session: Session, namespace: str, name: str, revision: int, budgets: dict[BudgetPeriod, float], actor: str
) -> TeamView:
    """Replace a team's budgets. Raises ConflictError unless `revision` is the team's, which starts at 0."""
    namespaces.get_namespace(session, namespace)
    check_text("team", name)
    check_budgets(budgets)
    row = session.get(Team, (namespace, name))
    check_revision(name, revision, row.revision if row else 0)
    if row is None or row.budgets != budgets:
        session.merge(Team(namespace=namespace, name=name, revision=revision + 1, budgets=budgets))
        advance_sequence(session, namespace)
        audit.record_event(session, actor, "team.budget", namespace, team=name, budgets=budgets)
    return next(team for team in list_teams(session, namespace) if team.name == name)
