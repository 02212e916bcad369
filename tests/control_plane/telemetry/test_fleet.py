import os

from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient
from tests.support.synchronization import wait_until


def get_instance_states(api):
    return {instance["service"]: instance["state"] for instance in api.get("fleet")["instances"]}


def post_report(api, service, **status):
    return api.post(
        "reports", instance=service, service=service, host="host", pid=1, status={"version": 1} | status
    )


def test_agent_is_listed_with_its_versions_until_closed(api, server):
    api.publish(build_support_config())
    with server.create_agent(api.namespace, service="checkout"):
        api.publish(build_support_config("large"), canary_percent=5)
        wait_until(lambda: get_instance_states(api) == {"checkout": "applied"})
        (instance,) = api.get("fleet")["instances"]
        assert (instance["version"], instance["canary_version"], instance["pid"]) == (1, 2, os.getpid())
    assert get_instance_states(api) == {}


def test_rejection_is_listed_with_reason_and_cleared_by_rollback(api, server):
    api.publish(build_support_config())
    providers = server.directory / f"{api.namespace}.yaml"
    providers.write_text("cloud: {base_url: 'http://127.0.0.1:9/v1'}")
    config = build_support_config()
    config["models"]["small"]["provider"] = "elsewhere"
    with server.create_agent(api.namespace, providers=providers):
        api.publish(config)
        wait_until(lambda: get_instance_states(api) == {"tests": "rejected"})
        (instance,) = api.get("fleet")["instances"]
        assert instance["version"] == 1
        assert "elsewhere" in instance["rejection"]
        api.post_release_action("rollback")
        wait_until(lambda: get_instance_states(api) == {"tests": "applied"})


def test_each_forked_worker_is_a_separate_instance(api, server, gunicorn):
    api.publish(build_support_config())
    master = gunicorn(server.read_env("agent") | {"GEARPLANE_NAMESPACE": api.namespace})
    wait_until(lambda: api.get("fleet")["reporting"] == 4)
    api.publish(build_support_config("large"))
    wait_until(lambda: api.get("fleet")["counts"]["applied"] == 4)
    pids = {instance["pid"] for instance in api.get("fleet")["instances"]}
    assert pids == {master.pid, *(worker.pid for worker in master.children())}


def test_instances_are_sorted_rejected_then_behind_then_applied(api):
    sequence = api.publish(build_support_config())["release"]["sequence"]
    post_report(api, "a", release=sequence)
    post_report(api, "b", release=sequence - 1)
    post_report(api, "c", release=sequence - 1, rejection="no good")
    assert list(get_instance_states(api).items()) == [("c", "rejected"), ("b", "behind"), ("a", "applied")]


def test_agent_token_can_only_post_reports(api, server):
    agent = ApiTestClient(server.url, server.read_env("agent")["GEARPLANE_TOKEN"], api.namespace)
    post_report(agent, "a", release=1)
    assert get_instance_states(api) == {"a": "ahead"}
    assert agent.send_request("GET", "fleet").status == 403
    assert (
        agent.post_expecting_error("publish", config=build_support_config(), reason="x")["code"]
        == "forbidden"
    )


def test_malformed_or_oversized_report_is_rejected(api):
    assert (
        "pid" in api.post_expecting_error("reports", instance="a", service="a", host="h", pid=-1)["message"]
    )
    assert api.send_request("POST", "reports", body=b" " * 9_000_000).status == 413
    assert get_instance_states(api) == {}
