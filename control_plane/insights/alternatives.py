"""The cost of each live rule's recent traffic on other models."""

from datetime import datetime

from sqlalchemy.orm import Session

from control_plane.analysis.replay.what_if import compute_what_if
from control_plane.common.views import View
from control_plane.releases import release_log
from control_plane.telemetry.traffic import get_recent_traffic
from control_plane.versions import store


class AlternativeView(View):
    """The cost of a rule's traffic on one other model."""

    model: str
    cost: float | None
    too_large_share: float
    """The share of the rule's requests that exceed this model's context window."""


class RuleCosts(View):
    """A rule's current cost and its alternatives."""

    rule: str
    models: list[str]
    """The rule's first-choice models."""
    requests: int
    cost: float | None
    alternatives: list[AlternativeView]
    """Cheapest first."""


class CostAlternatives(View):
    """Estimates from sampled recent traffic, assuming equal token counts on every model and no failures."""

    start: datetime | None = None
    end: datetime | None = None
    rules: list[RuleCosts]
    """Sorted by cost, highest first."""
    more_rules: int = 0
    currency: str | None = None


def compute_alternatives(session: Session, namespace: str, limit: int = 50) -> CostAlternatives:
    """Return the alternatives for the `limit` most expensive rules of the live stable version."""
    live, traffic = release_log.get_live_release(session, namespace), get_recent_traffic(session, namespace)
    if live is None or traffic is None:
        return CostAlternatives(rules=[])
    config = store.load_version_config(live.stable)
    first_choices = {route.name: list(route.chains) for route in config.rules.routes}
    results = sorted(compute_what_if(config, traffic.samples), key=lambda result: -result.now.known_cost)
    rules = [
        RuleCosts(
            rule=result.rule,
            models=first_choices[result.rule],
            requests=round(result.now.requests),
            cost=result.now.cost,
            alternatives=[AlternativeView.model_validate(alternative) for alternative in result.alternatives],
        )
        for result in results[:limit]
    ]
    return CostAlternatives(
        start=traffic.start,
        end=traffic.end,
        rules=rules,
        more_rules=len(results[limit:]),
        currency=config.rules.currency,
    )
