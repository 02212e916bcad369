"""A dry run of one request through a version or a draft. No model is called."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from runtime_agent.routing import Arm, Explanation, Features, explain_route
from runtime_agent.rules.ruleset import Route

# Without a key, each config would pick a random branch of a split, and identical rules could appear to
# differ.
_DEFAULT_KEY = "playground"


@dataclass(frozen=True)
class DryRunStep:
    """A model in the fallback chain, and its estimated cost if it has a price."""

    model: str
    cost: float | None
    output_tokens: float  # the count that `cost` is estimated with
    has_long_prompt_price: bool


@dataclass(frozen=True)
class DryRunResult:
    """How a request would be routed. `answer` is None if the request would be refused."""

    explanation: Explanation
    route: Route
    chain: list[DryRunStep]
    answer: DryRunStep | None

    @property
    def outcome(self) -> tuple[object, ...]:
        """The values by which two dry runs are compared."""
        route, explanation = self.route, self.explanation
        return route.name, route.fallback_on_filter, self.chain, explanation.refusal, explanation.has_template


def dry_run_request(arm: Arm, features: Features, request: Mapping[str, Any] | None) -> DryRunResult:
    """Route one request through `arm`, and return the explanation and the estimated costs."""
    features = msgspec.structs.replace(features, key=features.key or _DEFAULT_KEY)
    explanation = explain_route(arm, features, request)
    rules = arm.rules
    route = rules.routes[len(explanation.earlier_rules)]
    chain = []
    for name, cost in explanation.estimated_costs.items():
        model = rules.models[name]
        output_tokens = model.estimate_output_tokens(features.est_output_tokens, rules.assumed_output_tokens)
        has_long_prompt_price = model.get_long_prompt_pricing(features.est_input_tokens or 0) is not None
        chain.append(DryRunStep(name, cost, output_tokens, has_long_prompt_price))
    return DryRunResult(explanation, route, chain, chain[0] if chain else None)
