import json

import pytest

from control_plane.releases.legacy_config import build_legacy_config
from runtime_agent import Agent, Unavailable
from runtime_agent.protocol.features import find_config_features
from runtime_agent.rules import validate_config
from runtime_agent.testing import FakeProvider
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until
from tests.support.terminal import run_on_terminal

REQUEST = {"messages": [{"role": "user", "content": "Hello"}]}


def build_config(**overrides):
    config = build_support_config(**overrides)
    config["models"]["vectors"] = {"provider": "cloud", "kind": "embedding"}
    config["routes"] += [
        {"name": "legal", "match": {"intent": "legal"}, "target": "large"},
        {"name": "greetings", "match": {"intent": "hello"}, "target": "large", "template": "Hi!"},
    ]
    return config


@pytest.fixture
def provider():
    with FakeProvider() as fake_provider:
        yield fake_provider


@pytest.fixture
def agent(server, api, provider):
    api.publish(build_config())
    with server.create_agent(api.namespace, providers={"cloud": provider.binding}) as started_agent:
        yield started_agent


def disable_model(api, agent, name):
    sequence = api.post("models/disable", model=name, reason="It leaks")["release"]["sequence"]
    wait_until(lambda: agent.status().release == sequence)


def test_disabled_model_is_skipped_in_both_arms_until_it_is_enabled(api, agent, provider):
    api.publish(build_config(faq="medium"), canary_percent=50, guard={"enabled": False})
    api.post("protection", protected=True)
    disable_model(api, agent, "large")
    replies = [agent.complete(REQUEST, intent="report", key=str(key)) for key in range(40)]
    assert {(reply.version, reply.model, reply.fallback_reason) for reply in replies} == {
        (1, "medium", "disabled"),
        (2, "medium", "disabled"),
    }
    assert {request.model for request in provider.requests} == {"medium"}
    event = api.get("audit", action="release.disable")["events"][0]
    assert (event["details"]["model"], event["details"]["reason"]) == ("large", "It leaks")

    sequence = api.post_release_action("rollback")["release"]["sequence"]
    wait_until(lambda: agent.status().release == sequence)
    assert agent.route(intent="report").chain == ("medium",)
    assert "Disabled   large by token:admin: It leaks" in api.run_cli("status").stdout
    assert "skips large: it is disabled" in api.run_cli("explain", "--intent", "report").stdout

    assert api.run_cli("models", "enable", "large").exit_code == 0
    wait_until(lambda: agent.route(intent="report").model == "large")


def test_request_with_no_model_left_gets_the_template_or_an_error(api, agent, provider):
    disable_model(api, agent, "large")
    disable_model(api, agent, "vectors")
    assert agent.complete(REQUEST, intent="hello").text == "Hi!"
    for call in (
        lambda: agent.complete(REQUEST, intent="legal"),
        lambda: agent.complete(REQUEST, intent="report", irreversible=True),
        lambda: agent.route(intent="legal"),
        lambda: agent.embed({"model": "vectors", "input": "Hello"}),
    ):
        with pytest.raises(Unavailable, match=r"skipped \(disabled\)") as raised:
            call()
        assert not raised.value.retryable
    assert agent.explain(intent="legal").refusal == "Every model of the chain is disabled: large."
    assert provider.requests == []


@pytest.mark.parametrize("provider_name", ["cloud", "clod"])
def test_model_is_disabled_after_a_publish_even_if_the_agent_refused_it(api, agent, provider_name):
    config = build_config(escape_message="second")
    config["models"]["small"]["provider"] = provider_name
    api.publish(config)
    disable_model(api, agent, "large")
    assert agent.complete(REQUEST, intent="report").model == "medium"
    assert "legal" in api.publish(build_config(escape_message="third"))["warnings"][0]
    wait_until(lambda: agent.status().version == 3)
    assert agent.complete(REQUEST, intent="report").model == "medium"


def test_cli_names_the_routes_with_no_model_left_before_it_acts(api):
    status = {"release": api.publish(build_config())["release"]["sequence"], "version": 1}
    api.post("reports", instance="old", service="billing", host="web", pid=1, status=status)
    assert "billing (1)" in api.get("models")["warnings"][0]
    with run_on_terminal(api, "models", "disable", "large", "-m", "It leaks") as terminal:
        terminal.wait_for_text("Disable it anyway?")
        terminal.wait_for_text("whose requests fail: legal.")
        terminal.wait_for_text("which answer with their template: greetings.")
        assert api.get()["disabled_models"] == []
        terminal.send_line("y")
        assert terminal.process.wait(60) == 0
    assert "disabled by token:admin: It leaks" in api.run_cli("models", "list").stdout
    assert "Nothing was changed" in api.run_cli("models", "disable", "large", "-m", "Again").stdout
    assert "fail: reports." in api.run_cli("models", "disable", "medium", "-m", "Too").stderr


@pytest.mark.parametrize(
    ("body", "expected_text"),
    [({"model": "larg", "reason": "x"}, 'did you mean "large"?'), ({"model": "large"}, "Give a reason")],
)
def test_invalid_request_changes_nothing(api, body, expected_text):
    release = api.publish(build_config())["release"]
    assert expected_text in api.post_expecting_error("models/disable", **body)["message"]
    assert api.get()["release"] == release


def test_size_limit_does_not_prevent_disabling_a_model(server, api):
    routes = [{"name": f"r{index}", "note": "x" * 470, "target": "small"} for index in range(1000)]
    api.publish(build_support_config(routes=routes))
    api.publish(build_support_config(routes=routes[1:]), canary_percent=5)
    assert api.post("models/disable", model="small", reason="It leaks")["delivered"]
    with server.create_agent(api.namespace) as agent:
        assert agent.explain().model is None


def test_legacy_config_alone_keeps_an_agent_from_calling_the_model(tmp_path, provider):
    config = build_config()
    del config["default"], config["models"]["medium"]["cost_per_k"]
    path = tmp_path / "config.json"
    path.write_text(json.dumps(build_legacy_config(validate_config(config), {"large", "vectors"})))
    with Agent.from_file(path, providers={"cloud": provider.binding}, cache_dir=tmp_path) as agent:
        assert [agent.complete(REQUEST, intent=intent).model for intent in ("report", "other")] == [
            "medium"
        ] * 2
        assert agent.complete(REQUEST, intent="hello").text == "Hi!"
        with pytest.raises(Unavailable):
            agent.complete(REQUEST, intent="report", irreversible=True)
        assert "vectors" not in agent.release.stable.rules.models


def test_legacy_config_of_a_single_model_needs_no_newer_agent():
    config = validate_config({"models": {"only": {"provider": "cloud", "priority": 1}}})
    assert find_config_features(validate_config(build_legacy_config(config, {"only"})).data) == set()
