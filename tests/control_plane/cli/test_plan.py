"""`gearplane plan` and `gearplane proposals`."""

import json

import pytest
from markdown_it import MarkdownIt

from tests.control_plane.releases.test_approvals import create_user_api
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.terminal import run_on_terminal
from tests.support.traffic import serve_requests


def run_plan(api, config, *flags):
    return api.run_cli("plan", "-", *flags, stdin=json.dumps(config))


def build_priced_config(cost_per_k):
    config = build_support_config()
    del config["models"]["small"]["cost_per_k"]
    config["models"]["small"] |= {} if cost_per_k is None else {"cost_per_k": cost_per_k}
    return config


def test_plan_checks_replayed_cost_and_changes_nothing(api, server):
    api.publish(build_support_config())
    result = run_plan(api, build_support_config("large"), "--max-cost-increase", "10")
    assert (result.exit_code, "skipped: --max-cost-increase" in result.stdout) == (0, True)
    with server.create_agent(api.namespace, "shop") as agent:
        serve_requests(agent, range(50))
    with server.create_agent(api.namespace, "shop"):
        wait_until(lambda: api.get("fleet")["reporting"] == 1)
        wait_until(lambda: api.post("review", config=build_support_config())["replay"])
        events = api.get("audit")
        result = run_plan(api, build_support_config("large"))
        assert result.exit_code == 0
        for text in ("Compared with version 1", "(+1,900.0%)", "Affected agents: 1\n  shop: 1\n"):
            assert text in result.stdout
    for cost_per_k, flags, expected_exit_code in [
        (0.0012, ["--max-cost-increase", "20%"], 0),
        (0.0012, ["--max-cost-increase", "19.9"], 1),
        (0.0012, ["--strict"], 1),
        (0.0012, ["--strict", "--max-cost-increase", "20"], 0),
        (0.001, ["--strict", "--max-cost-increase", "0"], 0),
        (None, ["--max-cost-increase", "1000"], 1),
        (0.001, ["--max-cost-increase", "nan"], 2),
    ]:
        result = run_plan(api, build_priced_config(cost_per_k), *flags)
        assert result.exit_code == expected_exit_code, result.output
    assert api.get("audit") == events


def test_strict_fails_on_lint_and_on_review_warnings(api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"))
    api.post_release_action("rollback")
    shadowed = build_support_config()
    shadowed["routes"].append({"name": "unreachable", "match": {"intent": "faq"}, "target": "large"})
    for config, expected_text in ((build_support_config("large"), "rolled back"), (shadowed, "unreachable")):
        assert run_plan(api, config).exit_code == 0
        result = run_plan(api, config, "--strict")
        assert (result.exit_code, expected_text in result.stdout) == (1, True)
        assert json.loads(run_plan(api, config, "--strict", "--json").stdout)["passed"] is False


@pytest.mark.parametrize("is_valid", [True, False])
def test_markdown_keeps_user_text_in_code_blocks(api, is_valid):
    api.publish(build_support_config())
    text = "\n````\n@all <img src=x> [a](b)\r```\n# c"
    route = {"name": "questions", "match": {"labels": {"tier": " ".join(text.split())}}, "target": "small"}
    config = build_support_config(routes=[route]) if is_valid else build_support_config(**{text: 1})
    result = run_plan(api, config, "--markdown")
    assert result.exit_code == (not is_valid)
    tokens = MarkdownIt().parse(result.stdout)
    assert {token.type for token in tokens if "@all" in token.content} == {"fence"}


def test_markdown_of_large_change_fits_in_a_comment(api):
    routes = [
        {"name": f"r{index}-{'x' * 50}", "match": {"intent": "faq"}, "target": "small"}
        for index in range(600)
    ]
    result = run_plan(api, build_support_config(routes=routes), "--markdown")
    assert (result.exit_code, "more lines" in result.stdout) == (0, True)
    assert len(result.stdout) < 65_536


def test_proposals_are_listed_approved_and_declined(api):
    api.publish(build_support_config())
    api.post("protection", protected=True)
    author, approver = create_user_api(api), create_user_api(api)
    assert "No proposal" in approver.run_cli("proposals", "list").stdout
    first, second = (
        author.publish(build_support_config(model), f"Use {model}", base=1)["proposal"]
        for model in ("large", "medium")
    )
    assert "Use large" in approver.run_cli("proposals", "list").stdout
    assert "your own" in author.run_cli("proposals", "approve", first).stderr
    assert "no proposal" in approver.run_cli("proposals", "approve", 10**12).stderr

    assert approver.run_cli("proposals", "decline", second, "-m", "Too slow").exit_code == 0
    assert api.get(f"proposals/{second}")["remark"] == "Too slow"
    assert approver.run_cli("proposals", "approve", second).exit_code == 1
    with run_on_terminal(approver, "proposals", "approve", first) as terminal:
        terminal.wait_for_text("Changes")
        terminal.wait_for_text("Approve and publish it?")
        assert api.get()["stable"]["number"] == 1
        terminal.send_line("y")
        assert terminal.process.wait(60) == 0
    assert api.get("versions/2")["config"] == build_support_config("large")
    assert json.loads(approver.run_cli("proposals", "list", "--json").stdout) == {"proposals": []}
