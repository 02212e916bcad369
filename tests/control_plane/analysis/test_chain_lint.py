"""Lint findings on capabilities, output limits and routes that are never degraded."""

import pytest

from control_plane.analysis.lint import lint
from runtime_agent.rules import validate_config

GEARS = {"fast": "small", "slow": "large"}
CHAIN = {"target": "large", "fallback": "small"}
TOOLS_ONLY, TEXT_ONLY = {"capabilities": ["tools"]}, {"capabilities": []}
SMALL_LIMITS = {"context_window": 8000, "max_output_tokens": 1000}
LONG_OUTPUT = {"est_input_tokens_lte": 7000, "est_output_tokens_range": [9000, 20_000]}


def list_findings(route, large, small):
    defaults = {"provider": "cloud", "cost_per_k": 1, "timeout_ms": 1000}
    models = {"large": defaults | {"priority": 1} | large, "small": defaults | {"priority": 2} | small}
    routes = [{"name": "main", "match": {"intent": "pay"}} | route]
    findings = lint(validate_config({"models": models, "routes": routes, "default": {"target": "small"}}))
    return [finding for finding in findings if finding.code != "unused-model"]


@pytest.mark.parametrize(
    ("route", "large", "small", "expected"),
    [
        (CHAIN | {"match": {"tools_count_gt": 0}}, TOOLS_ONLY, TEXT_ONLY, ["missing-capability"]),
        (CHAIN | {"match": {"tools_count_gt": 0}}, TOOLS_ONLY, TOOLS_ONLY, []),
        (CHAIN | {"match": {"tools_count_lt": 1}}, TOOLS_ONLY, TEXT_ONLY, []),
        (CHAIN, TOOLS_ONLY, TEXT_ONLY, ["fallback-capabilities"]),
        (CHAIN, TEXT_ONLY, {}, []),
        (CHAIN, {"max_output_tokens": 2000}, {"max_output_tokens": 1000}, ["fallback-output-limit"]),
        (CHAIN, {"max_output_tokens": 1000}, {"max_output_tokens": 1000}, []),
        (CHAIN | {"match": {"est_output_tokens_lte": 500}}, {}, {"max_output_tokens": 500}, []),
        ({"target": "small", "match": LONG_OUTPUT}, {}, SMALL_LIMITS, ["target-output-limit"]),
        ({"target": "small", "match": LONG_OUTPUT}, {}, {"context_window": 8000}, ["target-window"]),
        (CHAIN | {"match": LONG_OUTPUT}, {}, SMALL_LIMITS, ["fallback-output-limit"]),
        (
            CHAIN | {"match": LONG_OUTPUT},
            {},
            SMALL_LIMITS | {"max_output_tokens": 1001},
            ["fallback-window", "fallback-output-limit"],
        ),
        ({"target": "large", "template": "Busy.", "irreversible": True}, {}, {}, ["unused-template"]),
        (CHAIN | {"allow_degraded": False}, {}, TEXT_ONLY, ["unused-fallback"]),
        (CHAIN | {"allow_degraded": False}, {}, {"priority": 1}, []),
        ({"split": {"large": 2, "small": 1}, "irreversible": True}, {}, {}, ["irreversible-split"]),
        ({"split": {"large": 2, "small": 1}, "allow_degraded": False}, {}, {}, []),
        ({"gears": GEARS, "irreversible": True}, {}, {}, ["irreversible-gears"]),
        ({"gears": GEARS | {"pin": {"pay": "slow"}}, "irreversible": True}, {}, {}, []),
        ({"gears": GEARS, "fallback": []}, {}, SMALL_LIMITS | TEXT_ONLY, []),
    ],
)
def test_findings_of_a_route(route, large, small, expected):
    assert [finding.code for finding in list_findings(route, large, small)] == expected


def test_fallback_note_names_both_models_and_the_missing_capabilities():
    [finding] = list_findings(CHAIN, {"capabilities": ["audio", "images", "tools"]}, TOOLS_ONLY)
    assert str(finding) == (
        'models.small.capabilities: "small" is a fallback of "large", but is skipped for a request that '
        "needs images or audio"
    )
