"""`explain` and `test` on a config with capabilities and output limits."""

import json

import pytest

from tests.control_plane.operations.commands import run_command
from tests.support.configs import build_support_config

IMAGE_URL = "https://example.com/a.png"
IMAGE_BODIES = [
    {
        "model": "report",
        "max_output_tokens": 900,
        "input": [{"role": "user", "content": [{"type": "input_image", "image_url": IMAGE_URL}]}],
    },
    {
        "model": "report",
        "max_tokens": 900,
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": IMAGE_URL}}]}
        ],
    },
]


@pytest.fixture
def config_path(tmp_path):
    config = build_support_config()
    config["models"]["large"]["capabilities"] = []
    config["models"]["medium"]["max_output_tokens"] = 500
    (path := tmp_path / "routing.json").write_text(json.dumps(config))
    return path


@pytest.mark.parametrize("body", IMAGE_BODIES)
def test_explain_reads_each_format_offline_and_on_the_server(api, config_path, body):
    api.publish(json.loads(config_path.read_text()))
    for file in ([], [config_path]):
        arguments = ["explain", *file, "--request", "-"]
        output = api.run_cli(*arguments, stdin=json.dumps(body)).output
        assert "skips large: the request needs images, which it lacks" in output
        assert "medium lowers the output limit to 500 tokens" in output
        output = api.run_cli(*arguments, "--no-allow-degraded", stdin=json.dumps(body)).output
        assert "Refused: no model of the route 'reports' can carry this request" in output
        result = api.run_cli(*arguments, stdin='{"input": 3}')
        assert result.exit_code == 1
        assert "invalid Responses request" in result.output


def test_cases_may_have_any_format(config_path, tmp_path):
    cases = [{"request": body, "expect": {"rule": "reports", "chain": ["medium"]}} for body in IMAGE_BODIES]
    (cases_path := tmp_path / "cases.json").write_text(json.dumps(cases))
    assert run_command("test", config_path, "--cases", cases_path).output == "2 passed, 0 failed.\n"
