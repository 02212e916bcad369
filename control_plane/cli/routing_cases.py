"""Routing test cases: their file format, and their evaluation against a config."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from runtime_agent.errors import ConfigError, Problem, RequestRefused
from runtime_agent.routing import Arm, Explanation, Features, explain_route, extract_features
from runtime_agent.routing.request_bodies import build_routing_view
from runtime_agent.rules import document
from runtime_agent.rules.normalization import normalize_data
from runtime_agent.rules.schema import SchemaValidator, format_suggestion, quote_value

_NAME = {"type": "string", "minLength": 1}
_EXPECTATION_SCHEMA = {
    "type": "object",
    "minProperties": 1,
    "additionalProperties": False,
    "properties": {
        "rule": _NAME,
        "model": _NAME,
        "chain": {"type": "array", "items": _NAME, "minItems": 1},
        "gear": {"enum": ["fast", "slow"]},
        "refused": {"type": "boolean"},
    },
}
_CASES_SCHEMA = SchemaValidator(
    {
        "type": "array",
        "minItems": 1,
        "items": {
            "type": "object",
            "required": ["expect"],
            "additionalProperties": False,
            "properties": {
                "name": _NAME,
                "features": {"type": "object"},
                "request": {"type": "object"},
                "expect": _EXPECTATION_SCHEMA,
            },
        },
    }
)


class RoutingCase(NamedTuple):
    """A request, and the expected fields of its routing decision. `line` is its position in the file."""

    name: str
    line: int
    features: Features
    request: Mapping[str, Any] | None
    expected: dict[str, Any]


def parse_cases(source: bytes) -> list[RoutingCase]:
    """Parse a YAML or JSON list of cases. Raises ConfigError with the position of each problem."""
    data, locator = document.parse_with_locator(document.decode_source(source))
    items = normalize_data([] if data is None else data)
    cases, problems = [], _CASES_SCHEMA.find_problems(items)
    for index, item in enumerate([] if problems else items):
        try:
            view = build_routing_view(item.get("request"))
            features = extract_features(item.get("features", {}), view)
        except RequestRefused as error:
            problems.append(Problem(str(error), (index,)))
            continue
        line, _ = locator((index,)) or (1, 1)
        name = item.get("name", f"case {index + 1}")
        cases.append(RoutingCase(name, line, features, view, item["expect"]))
    if problems:
        raise ConfigError(document.attach_positions(problems, locator))
    return cases


def find_failures(arm: Arm, case: RoutingCase) -> Iterator[str]:
    """Yield a message for each expectation of `case` that `arm` does not meet."""
    explanation = explain_route(arm, case.features, case.request)
    expected: dict[str, Any] = {"refused": False} | case.expected
    if "rule" in expected and expected["rule"] != explanation.rule:
        yield _describe_rule_mismatch(arm, expected["rule"], explanation)
    route = arm.rules.routes[len(explanation.earlier_rules)]
    is_fixed = case.features.key or case.features.irreversible or route.irreversible
    is_random = route.split and len(route.split.models) > 1 and not is_fixed
    if is_random and expected.keys() & {"model", "chain"}:
        yield f"the rule {quote_value(explanation.rule)} splits traffic at random; set features.key"
    elif explanation.refusal and not expected["refused"]:
        yield f"the request is refused: {explanation.refusal}"
    elif expected["refused"] and not explanation.refusal:
        yield "expected a refusal, but the request is routed"
    else:
        actual = {"model": explanation.model, "chain": list(explanation.chain), "gear": explanation.gear}
        for field, value in actual.items():
            if field in expected and expected[field] != value:
                yield f"expected the {field} {quote_value(expected[field])}, got {quote_value(value)}"


def _describe_rule_mismatch(arm: Arm, expected_rule: str, explanation: Explanation) -> str:
    message = f"expected the rule {quote_value(expected_rule)}, got {quote_value(explanation.rule)}"
    for skipped in explanation.earlier_rules:
        if skipped.name == expected_rule:
            return f"{message}: {skipped.name} {', and '.join(skipped.reasons)}"
    names = [route.name for route in arm.rules.routes]
    if expected_rule in names:
        return f"{message}, which comes first"
    return f"{message}: the config has no such rule{format_suggestion(expected_rule, names)}"
