"""Keys that the control plane issues, on a real server and gateway."""

import secrets
from datetime import UTC, datetime, timedelta

import pytest

from runtime_agent.testing import FakeProvider
from tests.runtime_agent.gateway.process import GATEWAY_KEY
from tests.support.configs import build_support_config
from tests.support.gateway_keys import CHAT_REQUEST, KeyedGateway
from tests.support.server import ApiTestClient

CONFIG = build_support_config()
CONFIG["routes"][:0] = [
    {"name": "finance", "match": {"labels": {"team": "finance"}}, "target": "large"},
    {"name": "pro", "match": {"labels": {"plan": "pro"}}, "target": "large"},
]


@pytest.fixture(scope="module")
def gateway(server_factory, tmp_path_factory):
    server = server_factory("sqlite")
    api = ApiTestClient(server.url, server.api.token, f"keys-{secrets.token_hex(4)}")
    server.api.post("/namespaces", name=api.namespace)
    api.publish(CONFIG)
    with FakeProvider() as provider:
        providers = {"cloud": provider.binding | {"api": ["chat", "responses"]}}
        with KeyedGateway(tmp_path_factory.mktemp("gateway"), server, api, providers) as process:
            yield process


def get_error(response):
    return response.status, response.json()["error"]["code"]


def test_a_header_cannot_change_a_keys_team_or_labels(gateway):
    def get_rule(secret, labels=""):
        return gateway.send_as(secret, headers={"x-gearplane-labels": labels}).headers["x-gearplane-rule"]

    finance = gateway.issue_key("finance-bot", team="finance")
    support = gateway.issue_key("support-bot", team="support", labels={"plan": "free"})
    teamless = gateway.issue_key("teamless")
    assert [get_rule(finance), get_rule(finance, "team=support")] == ["finance", "finance"]
    assert get_rule(support, "team=finance,plan=pro") == "questions"
    assert [get_rule(teamless, "team=finance"), get_rule(teamless, "plan=pro")] == ["questions", "pro"]
    assert get_rule(GATEWAY_KEY, "team=finance") == "finance"


def test_allowed_intents_hold_on_each_path(gateway):
    secret = gateway.issue_key("faq-only", intents=["faq"])
    assert gateway.send_as(secret).status == 200
    for intent, body, headers, path in [
        ("report", CHAT_REQUEST | {"model": "report"}, None, "/v1/chat/completions"),
        ("auto", {"messages": CHAT_REQUEST["messages"]}, None, "/v1/chat/completions"),
        ("report", CHAT_REQUEST, {"x-gearplane-intent": "report"}, "/v1/chat/completions"),
        ("report", {"model": "report", "input": "Hello"}, None, "/v1/responses"),
        ("report", CHAT_REQUEST | {"model": "report", "max_tokens": 9}, None, "/v1/messages"),
        ("report", CHAT_REQUEST | {"model": "report"}, None, "/v1/messages/count_tokens"),
        ("small", {"model": "small", "input": "Hello"}, {"x-gearplane-intent": "faq"}, "/v1/embeddings"),
        ("report", None, None, "/v1/models/report"),
    ]:
        response = gateway.send_as(secret, body, headers, path)
        assert response.status == 403, path
        assert intent in response.json()["error"]["message"]
    assert [model["id"] for model in gateway.send_as(secret, None, path="/v1/models").json()["data"]] == [
        "faq"
    ]


def test_only_a_static_key_reads_metrics(gateway):
    assert gateway.send_as(gateway.issue_key("curious"), None, path="/metrics").status == 403
    assert gateway.send_as(GATEWAY_KEY, None, path="/metrics").status == 200


def test_a_rotation_overlaps_and_keeps_stored_state(gateway):
    old_secret, other_secret = gateway.issue_key("rotated"), gateway.issue_key("other")
    body = {"model": "faq", "input": "Hello"}
    body["previous_response_id"] = gateway.send_as(old_secret, body, path="/v1/responses").json()["id"]
    new_secret = gateway.api.post("keys/rotated/rotate")["key"]
    gateway.wait_for_status(new_secret, 200)
    assert gateway.collect_statuses(old_secret) == {200}
    assert gateway.send_as(new_secret, body, path="/v1/responses").status == 200
    for secret in (other_secret, GATEWAY_KEY):
        assert get_error(gateway.send_as(secret, body, path="/v1/responses")) == (404, "state_not_found")
    unsealed = body | {"previous_response_id": "resp_1"}
    assert get_error(gateway.send_as(other_secret, unsealed, path="/v1/responses")) == (
        404,
        "state_not_found",
    )

    newest_secret = gateway.api.post("keys/rotated/rotate", overlap_s=1)["key"]
    gateway.wait_for_status(old_secret, 401)
    assert get_error(gateway.send_as(new_secret)) == (401, "key_rotated")
    assert gateway.send_as(newest_secret).status == 200


def test_a_key_expires(gateway):
    secret = gateway.issue_key("temporary")
    expires_at = (datetime.now(UTC) + timedelta(seconds=2)).isoformat()
    gateway.api.send_request("PATCH", "keys/temporary", json={"revision": 1, "expires_at": expires_at})
    gateway.wait_for_status(secret, 401)
    assert get_error(gateway.send_as(secret)) == (401, "key_expired")


def test_a_revocation_survives_a_rollback(gateway):
    secret = gateway.issue_key("leaked")
    gateway.api.publish(CONFIG | {"default": {"target": "small"}})
    gateway.api.post("keys/leaked/revoke")
    gateway.wait_for_status(secret, 401)
    gateway.api.post_release_action("rollback")
    gateway.issue_key("after-rollback")
    assert get_error(gateway.send_as(secret)) == (401, "key_revoked")
