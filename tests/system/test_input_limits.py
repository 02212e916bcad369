"""The input limits in docs/limits.md: the maximum is accepted, and the error for more names the limit."""

import json
import socket
import threading
from contextlib import suppress

import pytest

from runtime_agent import Agent, RequestRefused, StartupError, Unavailable
from runtime_agent.errors import ConfigError
from runtime_agent.rules import load_config
from runtime_agent.testing import FakeProvider
from tests.runtime_agent.gateway.process import GatewayProcess, write_json
from tests.support.configs import build_support_config

MIB = 1024 * 1024
CHAT_REQUEST = {"messages": [{"role": "user", "content": "Hello"}]}
BASE_CONFIG = {"models": {"a": {"provider": "p", "priority": 1, "max_retries": 0}}}


def build_config(count):
    """Return a config of `count` values: 7 for the models and the list, and 5 plus its intents per route."""
    sizes = [995] * 29 + [count - 7 - 29_000 - 5]
    routes = [
        {"name": f"r{n}", "target": "a", "match": {"intent": [f"i{i}" for i in range(size)]}}
        for n, size in enumerate(sizes)
    ]
    return BASE_CONFIG | {"routes": routes}


def build_nested_json(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def test_config_is_limited_to_30000_values():
    load_config(json.dumps(build_config(30_000)))
    with pytest.raises(ConfigError, match="more than 30,000 values"):
        load_config(json.dumps(build_config(30_001)))


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        # Each ends in a syntax error, which would be reported instead if parsing continued past the limit.
        (("- [" + "1," * 999 + "]\n") * 40 + "]", "more than 30,000 values"),
        ("---\n" * 40_000 + "]", "more than 30,000 values"),
        ("#\n" * MIB, "larger than 1 MiB"),
    ],
    ids=range(3),
)
def test_yaml_parsing_stops_at_limit(text, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        load_config(text)


def test_json_over_yaml_size_limit_is_parsed_with_error_positions():
    padding = " " * (MIB + 1)
    load_config(json.dumps(BASE_CONFIG) + padding)
    with pytest.raises(ConfigError, match="line 2, column 1: invalid JSON"):
        load_config('{"models":\n]' + padding)


def test_misspelt_model_gets_suggestion_among_200_models():
    models = {f"model-{number}": {"provider": "p"} for number in range(200)}
    with pytest.raises(ConfigError, match='did you mean "model-137"'):
        load_config(json.dumps({"models": models, "default": {"target": "modle-137"}}))


@pytest.mark.parametrize(
    ("path", "body", "status", "expected_message"),
    [
        ("publish", b" " * (8 * MIB + 1), 413, "larger than 8,388,608 bytes"),
        ("reports", b" " * (8 * MIB + 1), 413, "larger than 8,388,608 bytes"),
        ("review", json.dumps({"config": "#" * (2 * MIB + 1)}), 422, "larger than 2 MiB"),
        ("review", json.dumps({"config": {"routes": [[1] * 1000] * 1000}}), 422, "30,000 values"),
        ("review", json.dumps(dict.fromkeys(range(100_000))), 400, "more than 1,000 entries"),
        ("review", json.dumps({"config": "", "x" * MIB: 1}), 422, "Extra inputs"),
        ("review", json.dumps(dict.fromkeys(range(1000))), 422, "Extra inputs"),
        (
            "publish",
            json.dumps({"config": BASE_CONFIG, "reason": "x" * 2001}),
            422,
            "at most 2000 characters",
        ),
        ("explain", json.dumps({"features": {"labels": dict.fromkeys(range(101), "")}}), 422, "<= 100"),
    ],
    ids=range(9),
)
def test_api_error_is_short_and_names_limit(api, path, body, status, expected_message):
    response = api.send_request("POST", path, body=body)
    assert response.status == status
    assert expected_message in response.json()["error"]["message"]
    assert len(response.data) < 5000


def test_deeply_nested_json_never_returns_500(api):
    api.publish(build_support_config())
    for depth in (17, 200, *range(900, 1010, 10), 100_000):
        for path, body in (("review", b'{"config":%b}'), ("explain", b'{"features":%b}')):
            assert api.send_request("POST", path, body=body % build_nested_json(depth)).status in (400, 422)
        tools = b'{"request":{"messages":[],"tools":[%b]},"features":{"key":%b}}'
        assert (
            api.send_request(
                "POST", "explain", body=tools % (build_nested_json(depth), build_nested_json(depth))
            ).status
            < 500
        )


def test_largest_config_can_be_published_modified_and_rolled_back(api):
    config = build_config(30_000)
    api.publish(config)
    for route in config["routes"]:
        route["match"]["intent"].reverse()
    api.publish(config)
    changes = api.get("versions/2")["changes"]
    assert [(change["name"], change["field"]) for change in changes] == [
        (route["name"], "match.intent") for route in config["routes"]
    ]
    assert api.post_release_action("rollback")["delivered"]


def test_request_is_limited_to_100_labels(tmp_path):
    with Agent.from_file(write_json(tmp_path / "routing.json", BASE_CONFIG)) as agent:
        assert agent.route(labels={f"l{n}": "" for n in range(100)}).model == "a"
        with pytest.raises(RequestRefused, match=r"<= 100.*labels"):
            agent.route(labels={f"l{n}": "" for n in range(101)})


def test_gateway_rejects_oversized_requests_and_keeps_serving(tmp_path):
    with (
        FakeProvider() as provider,
        GatewayProcess(tmp_path, {"p": provider.binding}, BASE_CONFIG) as gateway,
    ):
        labels = ",".join(f"l{n}=v" for n in range(101))
        assert (
            "<= 100"
            in gateway.post_chat(CHAT_REQUEST, {"x-gearplane-labels": labels}).json()["error"]["message"]
        )
        assert (
            gateway.send_request("POST", "/v1/chat/completions", body=build_nested_json(100_000)).status
            == 400
        )
        assert gateway.post_chat(CHAT_REQUEST, {f"x-{n}": "1" for n in range(101)}).status == 431
        declared = gateway.send_request("POST", "/v1/chat/completions", {"content-length": str(32 * MIB + 1)})
        assert "33,554,432 bytes" in declared.json()["error"]["message"]
        assert not provider.calls
        assert gateway.post_chat(CHAT_REQUEST).status == 200


@pytest.mark.parametrize(
    "length", [b"content-length: %d\r\n" % (256 * MIB + 1), b""], ids=["stated", "endless"]
)
def test_response_over_256_mib_is_aborted(tmp_path, length):
    sent_mib = []

    def send_oversized_response():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n%b\r\n" % length)
            for _ in range(400):
                sent_mib.append(connection.sendall(b" " * MIB))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (sender := threading.Thread(target=send_oversized_response, daemon=True)).start()
        providers = {"p": {"base_url": f"http://127.0.0.1:{listener.getsockname()[1]}/v1"}}
        agent = Agent.from_file(write_json(tmp_path / "routing.json", BASE_CONFIG), providers=providers)
        with agent, pytest.raises(Unavailable, match="size"):
            agent.complete(CHAT_REQUEST)
        sender.join()
    assert len(sent_mib) < (50 if length else 300)


@pytest.mark.parametrize("field", ["api_key:", 'api_key: " "', "api_key_env:"])
def test_empty_api_key_is_rejected(tmp_path, field):
    (providers := tmp_path / "providers.yaml").write_text(
        f"p:\n  base_url: http://127.0.0.1:9/v1\n  {field}\n"
    )
    with pytest.raises(StartupError, match="is empty; leave it out"):
        Agent.from_file(write_json(tmp_path / "routing.json", BASE_CONFIG), providers=providers)
