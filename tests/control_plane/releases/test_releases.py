import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until

KEYS = [f"user-{number}" for number in range(2000)]


def build_numbered_config(number):
    return build_support_config(escape_message=f"config {number}")


def get_standings(api):
    return {version["number"]: version["standing"] for version in api.get("versions")["versions"]}


def get_canary_keys(agent, outcome):
    wait_until(lambda: agent.status().release == outcome["release"]["sequence"])
    return {key for key in KEYS if agent.route(intent="faq", key=key).canary}


def test_version_stores_author_reason_source_and_diff(api):
    api.publish(build_support_config())
    text = "# Why not\n" + json.dumps(build_support_config("large"))
    api.create_client("editor", "pipeline").publish(
        "\ufeff" + text.replace("\n", "\r\n"), "Better answers", base=1
    )

    version = api.get("versions/2")
    assert (version["author"], version["reason"], version["base"]) == ("token:pipeline", "Better answers", 1)
    assert version["source"] == text
    assert [change["sentence"] for change in version["changes"]] == [
        "Route questions: target changes from small to large."
    ]
    event = api.get("audit")["events"][0]
    assert (event["actor"], event["action"]) == ("token:pipeline", "release.publish")


def test_canary_keys_are_sticky_across_ramp_and_resampled_for_next_canary(api, server):
    api.publish(build_support_config())
    with server.create_agent(api.namespace) as agent:
        initial_keys = get_canary_keys(agent, api.publish(build_support_config("large"), canary_percent=5))
        ramped_keys = get_canary_keys(agent, api.post_release_action("canary", percent=25))
        assert 50 < len(initial_keys) < 150
        assert initial_keys < ramped_keys
        assert agent.route(intent="faq", key=min(initial_keys)).model == "large"

        assert get_canary_keys(agent, api.post_release_action("rollback")) == set()
        next_canary_keys = get_canary_keys(
            agent, api.publish(build_support_config("medium"), canary_percent=5)
        )
        assert len(next_canary_keys & initial_keys) < len(initial_keys) / 2

        assert get_canary_keys(agent, api.post_release_action("promote")) == set()
        assert {agent.route(intent="faq", key=key).model for key in KEYS} == {"medium"}
    assert get_standings(api) == {1: "stable", 2: "rolled_back", 3: "stable"}


def test_successive_rollbacks_skip_rolled_back_versions(api):
    for number in (1, 2, 3):
        api.publish(build_numbered_config(number))
    assert api.post_release_action("rollback")["release"]["stable_version"] == 2
    api.publish(build_numbered_config(4))
    assert api.post_release_action("rollback")["release"]["stable_version"] == 2
    assert api.get()["rollback_to"] == 1


def test_first_version_cannot_be_rolled_back(api):
    sequence = api.publish(build_numbered_config(1))["release"]["sequence"]
    assert api.post_expecting_error("rollback", expect=sequence)["code"] == "no_earlier_version"


def test_rollback_to_explicit_version_also_ends_canary(api):
    api.publish(build_numbered_config(1))
    api.publish(build_numbered_config(2))
    api.publish(build_numbered_config(3), canary_percent=5)
    release = api.post_release_action("rollback", to=1)["release"]
    assert (release["stable_version"], release["canary_version"]) == (1, None)
    assert get_standings(api) == {1: "stable", 2: "rolled_back", 3: "rolled_back"}
    assert (
        api.post_expecting_error("rollback", to=2, expect=release["sequence"])["code"] == "publish_required"
    )


@pytest.mark.parametrize(("action", "body"), [("rollback", {}), ("promote", {}), ("canary", {"percent": 50})])
def test_action_is_rejected_when_sequence_is_stale(api, action, body):
    api.publish(build_numbered_config(1))
    api.publish(build_numbered_config(2))
    stale_sequence = api.publish(build_numbered_config(3), canary_percent=5)["release"]["sequence"]
    rollback_release = api.create_client("editor", "quicker").post_release_action("rollback")["release"]

    error = api.post_expecting_error(action, expect=stale_sequence, **body)
    assert error["code"] == "stale_release"
    assert "rollback by token:quicker" in error["message"]
    assert api.get()["release"] == rollback_release


def test_exactly_one_of_two_concurrent_publishes_from_same_base_succeeds(api):
    api.publish(build_numbered_config(0))
    barrier = threading.Barrier(2)

    def publish_concurrently(base, number):
        barrier.wait()
        return api.send_request(
            "POST", "publish", json={"config": build_numbered_config(number), "reason": "race", "base": base}
        )

    with ThreadPoolExecutor(2) as pool:
        for base in range(1, 11):
            accepted, rejected = sorted(
                pool.map(publish_concurrently, [base] * 2, [2 * base, 2 * base + 1]),
                key=lambda response: response.status,
            )
            assert (accepted.status, rejected.status) == (200, 409)
            conflict = rejected.json()["error"]
            assert (conflict["code"], conflict["live"]["number"]) == ("stale_base", base + 1)
            assert [change["name"] for change in conflict["changes"]] == ["escape_message"]
    assert len(get_standings(api)) == 11


def test_publish_is_rejected_during_canary(api):
    api.publish(build_numbered_config(1))
    api.publish(build_numbered_config(2), canary_percent=5)
    for options in ({}, {"force": True}, {"base": 1}, {"canary_percent": 1}):
        assert (
            api.post_expecting_error("publish", config=build_numbered_config(3), reason="x", **options)[
                "code"
            ]
            == "canary_running"
        )


def test_publishing_live_config_is_a_noop(api):
    first = api.publish(build_support_config())
    second = api.publish(json.dumps(dict(reversed(build_support_config().items()))))
    assert (second["changed"], second["release"]) == (False, first["release"])


def test_urgent_publish_ends_the_canary_which_can_then_be_published_again(api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"), canary_percent=5)
    release = api.publish(build_numbered_config(3), end_canary=True)["release"]
    assert (release["stable_version"], release["canary_version"]) == (3, None)
    assert api.get("rollouts/2")["ended_by"] == release
    assert api.publish(build_support_config("large"), canary_percent=5)["changed"]


@pytest.mark.parametrize(
    ("body", "code", "expected_text"),
    [
        (
            {"config": build_support_config("smal")},
            "invalid_config",
            'routes[0].target: the pool has no model "smal"',
        ),
        ({"config": "models: ["}, "invalid_config", "line 1"),
        ({"config": build_numbered_config("\ud800")}, "invalid_config", "unpaired surrogate"),
        ({"reason": " \n"}, "reason_required", "reason"),
        ({"reason": "x" * 2001}, "invalid_reason", "2000"),
        ({"canary_percent": 100}, "invalid_percent", "promote"),
        ({"canary_percent": 0}, "invalid_percent", "0.01"),
        ({"canary_percent": 5.001}, "invalid_percent", "steps"),
        ({"canary_pct": 5}, "invalid_request", "canary_pct"),
        ({"author": "someone else"}, "invalid_request", "author"),
        ({"base": 0}, "stale_base", "Version 1"),
        ({"base": 7}, "no_version", "7"),
    ],
)
def test_invalid_publish_is_rejected_with_cause_and_changes_nothing(api, body, code, expected_text):
    before = api.publish(build_support_config())["release"]
    response = api.send_request(
        "POST", "publish", body=json.dumps({"config": build_numbered_config(2), "reason": "x"} | body)
    )
    error = response.json()["error"]
    assert error["code"] == code
    assert expected_text in error["message"]
    assert (api.get()["release"], list(get_standings(api))) == (before, [1])


def test_release_with_two_maximum_size_configs_reaches_agent(api, server):
    def build_max_size_config(letter):
        routes = [
            {"name": f"r{index}", "note": letter * 452, "match": {"intent": f"i{index}"}, "target": "small"}
            for index in range(1000)
        ]
        return build_support_config(routes=routes)

    assert 500 * 1024 < len(json.dumps(build_max_size_config("a"), separators=(",", ":"))) <= 512 * 1024
    api.publish(build_max_size_config("a"))
    assert api.publish(build_max_size_config("b"), canary_percent=50)["delivered"]
    with server.create_agent(api.namespace) as agent:
        assert agent.status().canary_version == 2
