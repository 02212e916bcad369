"""What the guard must and must not roll back, with real calls from an agent to a provider."""

import asyncio
import copy
import itertools
import json
from contextlib import suppress

import pytest

from runtime_agent import Unavailable
from runtime_agent.testing import Fail, FakeProvider, Hang, Say
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.traffic import generate_steady_traffic, serve_requests

REQUEST = {"messages": [{"role": "user", "content": "Hello"}]}


def build_config(**small_fields):
    config = build_support_config()
    config["models"]["small"] |= {"max_retries": 0} | small_fields
    return config


@pytest.fixture
def provider():
    with FakeProvider() as fake:
        fake.script("small", Say("{}"))
        yield fake


@pytest.fixture
def start_canary(api, server, provider):
    """Publish `stable` and a canary, and return an agent that serves both."""
    agents = []

    def start(canary, stable=None, percent=50, **options):
        api.publish(stable or build_config())
        api.publish(canary, canary_percent=percent, **options)
        agents.append(server.create_agent(api.namespace, providers={"cloud": provider.binding}))
        return agents[0]

    yield start
    for agent in agents:
        agent.close()


def send_requests(agent, count, **options):
    for key in range(count):
        with suppress(Unavailable):
            agent.complete(REQUEST, intent="faq", key=f"user-{key}", **options)


def wait_for_rollback(api):
    rollout = wait_until(lambda: (rollout := api.get("rollout"))["state"] != "running" and rollout, 60)
    assert rollout["state"] == "rolled_back"
    return rollout


def wait_for_judgement(api, is_expected):
    return wait_until(lambda: is_expected(judgement := api.get("rollout")["judgement"]) and judgement, 60)


def test_canary_whose_calls_are_all_cancelled_is_rolled_back(api, provider, start_canary):
    provider.script("hangs", Hang())
    agent = start_canary(build_config(model="hangs"))

    async def cancel_canary_calls():
        calls = [
            asyncio.create_task(agent.acomplete(REQUEST, intent="faq", key=str(key))) for key in range(100)
        ]
        async with asyncio.timeout(60):
            while sum(call.done() for call in calls) + provider.calls["hangs"] < len(calls):
                await asyncio.sleep(0.05)
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(cancel_canary_calls())
    assert wait_for_rollback(api)["judgement"]["cause"]["fault"] == "cancelled"


def test_canary_that_makes_the_validator_raise_is_rolled_back_with_its_cause(api, provider, start_canary):
    provider.script("prose", Say("Not JSON"))
    send_requests(
        start_canary(build_config(model="prose")), 100, validate=lambda reply: json.loads(reply.text) == {}
    )
    reason = wait_for_rollback(api)["ended_by"]["reason"]
    assert 'The rule "questions" calls "small". Most frequent fault of "small": invalid' in reason
    assert "The change: Model small: model is set to prose." in reason


def test_dead_model_behind_an_open_breaker_is_rolled_back(api, provider, start_canary):
    provider.script("dead", Fail(503))
    send_requests(start_canary(build_config(model="dead")), 400)
    assert provider.calls["dead"] < 20
    assert wait_for_rollback(api)["judgement"]["cause"]["fault"] == "server"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_canary_that_truncates_replies_is_rolled_back(api, provider, start_canary, is_streamed):
    provider.script("terse", Say("Cut", finish_reason="length"))
    agent = start_canary(build_config(model="terse"))
    for key in range(100):
        options = {"intent": "faq", "key": str(key)}
        list(agent.stream(REQUEST, **options)) if is_streamed else agent.complete(REQUEST, **options)
    assert "the share of truncated replies is 100.0%" in wait_for_rollback(api)["ended_by"]["reason"]


def test_slow_rule_is_rolled_back_beside_a_slower_rule(api, start_canary):
    agent = start_canary(build_config(timeout_ms=8000))
    serve_requests(agent, range(500), lambda decision: {"latency_ms": 7000}, intent="report")
    serve_requests(agent, range(500), lambda decision: {"latency_ms": 3000 if decision.canary else 50})
    assert "the share of slow requests is 100.0%" in wait_for_rollback(api)["ended_by"]["reason"]


def test_embedding_change_is_flagged_by_review_and_never_judged_safe(api, start_canary):
    stable = build_config()
    stable["models"]["vectors"] = {"provider": "cloud", "kind": "embedding"}
    canary = copy.deepcopy(stable)
    canary["models"]["vectors"]["model"] = "dead"
    agent = start_canary(canary, stable, guard={"stages": [{"percent": 50, "least_s": 0}, {"percent": 100}]})
    assert "vector space" in api.post("review", config=canary)["warnings"][0]
    serve_requests(agent, range(6000))
    judgement = wait_for_judgement(api, lambda judgement: judgement["scopes"][0]["verdict"] == "safe")
    assert (judgement["verdict"], judgement["untried_models"]) == ("not enough evidence", ["vectors"])
    result = api.run_cli("canary", "--wait")
    assert (result.exit_code, '"vectors" is not measured' in result.stdout) == (3, True)


@pytest.mark.parametrize(("canary_per_day", "expected"), [(100, "not enough evidence"), (0.001, "worse")])
def test_exhausted_budget_counts_only_if_the_canary_changed_it(
    api, provider, start_canary, canary_per_day, expected
):
    stable = build_config()
    stable["routes"][1]["budget"] = {"per_day": 100}
    canary = copy.deepcopy(stable)
    canary["routes"][1] |= {"note": "Only a note", "budget": {"per_day": canary_per_day}}
    agent = start_canary(canary, stable, percent=5, guard={"enabled": False})
    keys = (str(key) for key in itertools.count())
    heavy_key = next(key for key in keys if agent.route(intent="faq", key=key).canary)
    provider.script("large", Say(input_tokens=220_000), Say())
    for key in [heavy_key, *itertools.islice(keys, 1200)]:
        with suppress(Unavailable):
            agent.complete(REQUEST, intent="report", key=key)
    agent.close()
    judgement = wait_for_judgement(
        api,
        lambda judgement: judgement["verdict"] == "worse" or "daily budget diverted" in judgement["reason"],
    )
    assert judgement["verdict"] == expected


def test_fix_for_a_failing_stable_is_promoted(api, start_canary):
    stages = [{"percent": 50, "least_s": 0}, {"percent": 100}]
    agent = start_canary(
        build_config(model="fixed"), guard={"stages": stages, "tolerances": {"quality": None}}
    )
    failure = {"ok": False, "input_tokens": 0, "output_tokens": 0}
    with generate_steady_traffic(agent, lambda decision: {} if decision.canary else failure):
        rollout = wait_until(lambda: (rollout := api.get("rollout"))["state"] != "running" and rollout, 60)
    assert rollout["state"] == "promoted"
    assert "Not measured: the share of slow requests, the cost per request" in rollout["ended_by"]["reason"]


def test_fix_for_a_refused_stable_is_tried_and_judged_against_the_served_version(api, server, provider):
    api.publish(build_config())
    with server.create_agent(api.namespace, providers={"cloud": provider.binding}) as agent:
        api.publish(build_config(provider="clod"))
        wait_until(lambda: api.get("fleet")["counts"]["rejected"])
        stages = [{"percent": 50, "least_s": 0}, {"percent": 100}]
        api.publish(build_config(), canary_percent=50, guard={"stages": stages})
        with generate_steady_traffic(agent):
            rollout = wait_until(
                lambda: (rollout := api.get("rollout"))["state"] != "running" and rollout, 60
            )
    assert rollout["state"] == "promoted"


@pytest.mark.parametrize("action", [("promote",), ("canary", 60)])
def test_worse_canary_gets_more_traffic_only_with_force(api, start_canary, action):
    serve_requests(start_canary(build_support_config("large"), guard={"enabled": False}), range(1000))
    wait_for_judgement(api, lambda judgement: judgement["verdict"] == "worse")
    release = api.post_release_action("canary", percent=10)["release"]  # this resets the counters

    assert api.post_expecting_error("promote", expect=release["sequence"])["code"] == "canary_worse"
    result = api.run_cli(*action)
    assert (result.exit_code, api.get()["release"]) == (1, release)
    assert "cost per request" in result.stderr
    assert api.run_cli(*action, "--force").exit_code == 0
    assert api.get()["release"] != release


def test_review_suggests_a_share_that_reaches_a_verdict(api, server, tmp_path):
    api.publish(build_config())
    with server.create_agent(api.namespace) as agent:
        serve_requests(agent, list(range(50)) * 40)
    (path := tmp_path / "draft.json").write_text(json.dumps(draft := build_config(timeout_ms=8000)))
    wait_until(lambda: (api.post("review", config=draft)["replay"] or {}).get("requests", 0) > 1999, 60)
    forecast = api.post("review", config=draft)["forecast"]
    assert (forecast["percent"], forecast["duration_s"]) == (5, None)
    assert forecast["suggested_percent"] in (10, 25, 50)  # the key count is estimated from a random sample
    output = api.run_cli("publish", path, "-m", "Try it", "--canary", 2, "--tolerate", "cost=off").stdout
    assert "At 2%, a canary is unlikely ever to be judged safe" in output
