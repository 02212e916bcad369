"""Which cases two configs treat differently, and what comparing them will cost."""

from hashlib import sha256
from typing import NamedTuple

import msgspec

from control_plane.analysis.stats.affected_rules import find_model_moves
from control_plane.evaluation.cases import EvalCase
from runtime_agent.errors import RequestRefused
from runtime_agent.routing import Arm, Decision, decide_route
from runtime_agent.rules.pool import Model
from runtime_agent.shadow.judge import TYPICAL_OUTPUT_TOKENS, count_judge_calls, estimate_judge_input


class JudgeModel(NamedTuple):
    """The judge's model, and the arm whose pool has it."""

    arm: Arm
    model: Model


class PlannedCase(NamedTuple):
    """A case with both decisions. A side that is text is the reason why its config refuses the case."""

    case: EvalCase
    stable: Decision | str
    draft: Decision | str
    rule: str
    criteria: str | None
    digest: str


class EvalPlan(NamedTuple):
    """The cases to run. `unchanged_count` others get the same model and settings from both configs."""

    cases: list[PlannedCase]
    unchanged_count: int
    judge: JudgeModel | None
    currency: str
    untested_rules: list[str]  # the draft's rules that change a model, and that no case reaches

    @property
    def judge_name(self) -> str | None:
        """The name of the judge's model."""
        return self.judge.model.name if self.judge else None

    def list_models(self) -> list[Model]:
        """Return each model that the run calls."""
        decisions = (side for planned in self.cases for side in (planned.stable, planned.draft))
        models = [get_model(side) for side in decisions if isinstance(side, Decision)]
        return list(
            {id(model): model for model in (*models, *([self.judge.model] if self.judge else ()))}.values()
        )

    def estimate_cost(self, cases: list[PlannedCase]) -> float:
        """Return the cost of `cases` at the priced models, if every pair needs the judge."""
        answer_cost = judge_cost = 0.0
        for planned in cases:
            decisions = [side for side in (planned.stable, planned.draft) if isinstance(side, Decision)]
            answer_cost += sum(decision.estimate_cost(decision.model) or 0 for decision in decisions)
            if self.judge and len(decisions) == 2:
                features, rules = decisions[0].features, decisions[0].arm.rules
                answer_tokens = get_model(decisions[0]).estimate_output_tokens(
                    features.est_output_tokens, rules.assumed_output_tokens
                )
                input_tokens = estimate_judge_input(features.est_input_tokens or 0, answer_tokens)
                judge_cost += self.judge.model.compute_cost(input_tokens, TYPICAL_OUTPUT_TOKENS) or 0
        return answer_cost + judge_cost / max(1, len(cases)) * count_judge_calls(len(cases))


def get_model(decision: Decision) -> Model:
    """Return the model that `decision` calls first."""
    return decision.arm.rules.models[decision.model]


def plan_cases(cases: list[EvalCase], stable: Arm, draft: Arm, judge: JudgeModel | None) -> EvalPlan:
    """Route each case under both configs."""
    planned = []
    for case in cases:
        sides = _decide_route(stable, case), _decide_route(draft, case)
        settings = [get_model(side).answer_settings if isinstance(side, Decision) else None for side in sides]
        if settings[0] != settings[1]:
            routes = [
                arm.rules.routes[arm.rules.index.find_first_match(case.features)] for arm in (stable, draft)
            ]
            criteria = case.criteria or routes[0].criteria or routes[1].criteria
            inputs = case.name, case.request.body, case.expected, criteria, settings
            digest = sha256(msgspec.json.encode(inputs, order="sorted")).hexdigest()[:32]
            planned.append(PlannedCase(case, *sides, routes[1].name, criteria, digest))
    moved_rules = {after.name for _, after in find_model_moves(stable.rules, draft.rules)}
    untested_rules = sorted(moved_rules - {case.rule for case in planned})
    return EvalPlan(planned, len(cases) - len(planned), judge, draft.rules.currency, untested_rules)


def _decide_route(arm: Arm, case: EvalCase) -> Decision | str:
    try:
        return decide_route(arm, msgspec.structs.replace(case.features), case.request.get_routing_view())
    except RequestRefused as error:
        return str(error)
