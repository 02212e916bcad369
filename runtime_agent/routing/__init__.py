"""Extracts a request's features, and selects its route and model chain. Performs no I/O."""

from runtime_agent.routing.decisions import Arm, ArmRole, Decision, decide_route
from runtime_agent.routing.explanation import Explanation, explain_route
from runtime_agent.routing.features import Features, extract_features

__all__ = [
    "Arm",
    "ArmRole",
    "Decision",
    "Explanation",
    "Features",
    "decide_route",
    "explain_route",
    "extract_features",
]
