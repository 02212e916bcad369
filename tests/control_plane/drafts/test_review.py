import json

import pytest

from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until


def wait_for_replay(api, config, request_count):
    def get_complete_replay():
        replay = api.post("review", config=config)["replay"]
        return replay if replay and round(replay["requests"]) == request_count else None

    return wait_until(get_complete_replay, 60)


def build_label_config(**labels):
    config = build_support_config()
    config["routes"].insert(
        0, {"name": "vip", "match": {"intent": "faq", "labels": labels}, "target": "small"}
    )
    return config


def build_budget_config(name, intent="faq"):
    route = {"name": name, "match": {"intent": intent}, "target": "small", "budget": {"per_day": 1}}
    return build_support_config(routes=[route])


def test_sampled_cost_is_scaled_to_known_totals_and_called_an_estimate(server, api):
    api.publish(build_support_config())
    draft = build_support_config("large")
    arguments = ("replay", "-", "--what-if", "--json")
    assert "no agent has reported" in api.run_cli(*arguments, stdin=json.dumps(draft)).output
    with server.create_agent(api.namespace) as agent:
        for index in range(200):
            size = 50_000 if index % 50 == 0 else 500
            agent.record(
                agent.route(intent="faq"), ok=True, latency_ms=1, input_tokens=size, output_tokens=20
            )
    replay = wait_for_replay(api, draft, 200)
    assert replay["samples"] < 200
    assert replay["before"]["total"]["cost"] == pytest.approx(0.302)
    assert (
        "$0.302 -> $6.04 (+1,900.0%), an estimate"
        in api.run_cli("replay", "-", stdin=json.dumps(draft)).stdout
    )
    [rule] = json.loads(api.run_cli(*arguments, stdin=json.dumps(draft)).stdout)
    assert [rule["now"]["cost"], rule["alternatives"][0]["cost"]] == pytest.approx([6.04, 0.302])


def test_review_names_a_label_whose_values_agents_withheld(server, api):
    live = build_label_config(plan="pro")
    api.publish(live)
    with server.create_agent(api.namespace) as agent:
        for intent in ("faq", "report", "report", "report"):
            agent.route(intent=intent, labels={"email": "ann@example.com", "plan": "team"})
    assert wait_for_replay(api, live, 4)["warnings"] == []
    replay = wait_for_replay(api, build_label_config(plan="team"), 4)
    assert (replay["warnings"], replay["moved_share"]) == ([], 0.25)
    draft = build_label_config(email="ann@example.com")
    [warning] = wait_for_replay(api, draft, 4)["warnings"]
    assert warning.startswith('The label "email" cannot be evaluated for 25.0% of requests')
    assert warning in api.run_cli("replay", "-", "--what-if", stdin=json.dumps(draft)).stderr


def test_label_that_repeats_the_key_is_named_only_for_new_values(server, api):
    live = build_label_config(tenant="acme")
    api.publish(live)
    with server.create_agent(api.namespace) as agent:
        for tenant in ("acme", "globex"):
            agent.route(intent="faq", key=tenant, labels={"tenant": tenant})
    replay = wait_for_replay(api, live, 2)
    assert (replay["warnings"], replay["after"]["rules"]["vip"]["requests"]) == ([], 1)
    [warning] = wait_for_replay(api, build_label_config(tenant=["acme", "globex"]), 2)["warnings"]
    assert warning.startswith('The label "tenant" cannot be evaluated for 50.0% of requests')


def test_review_and_publish_warn_that_a_renamed_budget_starts_again(api):
    api.publish(build_budget_config("faq"))
    for unrelated in (build_budget_config("faq", "help"), build_budget_config("reports", "report")):
        assert api.post("review", config=unrelated)["warnings"] == []
    renamed = build_budget_config("questions")
    [warning] = api.post("review", config=renamed)["warnings"]
    assert warning.startswith('Today\'s spend on "faq" will not carry over to "questions"')
    assert api.run_cli("publish", "-", "-m", "rename", stdin=json.dumps(renamed)).stderr.count(warning) == 1
