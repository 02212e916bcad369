"""`gearplane test`."""

import json

import pytest

from tests.control_plane.operations.commands import run_command
from tests.support.configs import build_support_config

EXTRA_ROUTES = [
    {"name": "trial", "match": {"intent": "trial"}, "split": {"small": 50, "large": 50}},
    {"name": "short", "match": {"intent": "short"}, "target": "small", "max_input_tokens": 10},
]


@pytest.fixture
def run_cases(tmp_path):
    config = build_support_config()
    config["routes"] += EXTRA_ROUTES
    (tmp_path / "routing.json").write_text(json.dumps(config))

    def run_cases(text, *flags):
        (tmp_path / "cases.yaml").write_bytes(text.encode())
        return run_command("test", tmp_path / "routing.json", "--cases", tmp_path / "cases.yaml", *flags)

    return run_cases


def test_passing_cases_exit_with_0(run_cases):
    result = run_cases("""\ufeff\r
- {features: {intent: report}, expect: {rule: reports, model: large, chain: [large, medium]}}\r
- {request: {model: faq, messages: [{role: user, content: 你好}]}, expect: {model: small}}\r
- {features: {intent: trial}, expect: {rule: trial}}\r
- {features: {intent: short, est_input_tokens: 11}, expect: {refused: true}}\r
- expect: {rule: default}
""")
    assert (result.exit_code, result.output) == (0, "5 passed, 0 failed.\n")


@pytest.mark.parametrize(
    ("features", "expected", "message"),
    [
        ({"intent": "faq"}, {"model": "large"}, 'expected the model "large", got "small"'),
        ({"intent": "report"}, {"chain": ["large"]}, "expected the chain"),
        ({"intent": "faq"}, {"gear": "fast"}, 'expected the gear "fast", got null'),
        ({"intent": "FAQ"}, {"rule": "questions"}, 'needs intent "faq"; the request has "FAQ"'),
        ({"intent": "faq"}, {"rule": "reports"}, 'got "questions", which comes first'),
        ({"intent": "faq"}, {"rule": "question"}, 'no such rule; did you mean "questions"?'),
        ({"intent": "trial"}, {"model": "small"}, "splits traffic at random; set features.key"),
        ({"intent": "short", "est_input_tokens": 11}, {"rule": "short"}, "the request is refused"),
        ({"intent": "faq"}, {"refused": True}, "expected a refusal"),
    ],
)
def test_failing_case_names_its_line_and_cause(run_cases, features, expected, message):
    text = f"- expect: {{rule: default}}\n- {json.dumps({'features': features, 'expect': expected})}"
    result = run_cases(text)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "1 passed, 1 failed.")
    assert ": line 2: case 2: " in result.stdout
    assert message in result.stdout
    assert json.loads(run_cases(text, "--json").stdout)["passed"] is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must have at least 1 in the list"),
        ("cases: []", "must be a list"),
        ("- features: {intent: faq}", '"expect" is required'),
        ("- expect: {}", "must not be empty"),
        (
            "- expect: {modle: small}",
            'line 1, column 12: [0].expect.modle: unknown field; did you mean "model"?',
        ),
        ("- {features: {intnet: faq}, expect: {rule: default}}", "unknown field `intnet`"),
        ("- {request: {model: faq, messages: 1}, expect: {rule: default}}", '"messages"'),
    ],
)
def test_invalid_case_file_is_rejected(run_cases, text, message):
    result = run_cases(text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
