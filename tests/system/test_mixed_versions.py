"""Agents and servers of this checkout work with those of release 0.1.0, run from its wheel."""

import json
from pathlib import Path
from typing import get_args

import pytest

from runtime_agent import Agent, StartupError
from runtime_agent.errors import FaultKind
from runtime_agent.protocol.features import AGENT_VERSION, FEATURE_PATHS
from runtime_agent.protocol.records import BreakerChange, BreakerState, SkipReason
from runtime_agent.protocol.report_names import extract_new_names
from runtime_agent.protocol.stats import ScoreGroup, SeriesKey
from runtime_agent.testing import Fail, FakeProvider, Say
from tests.control_plane.telemetry.reports import build_report, build_row, send_report
from tests.runtime_agent.telemetry.conftest import wait_for_request_count
from tests.support.configs import build_support_config
from tests.support.first_release import install_first_release
from tests.support.remote_agent import run_agent_process
from tests.support.server import ApiTestClient, ServeProcess
from tests.support.synchronization import wait_until

# Without `make test`, the first test installs the old release.
pytestmark = pytest.mark.timeout(600)

CHAT_REQUEST = {"messages": [{"role": "user", "content": "Hello"}]}
UNGUARDED_CANARY = {"canary_percent": 50, "guard": {"enabled": False}}


@pytest.fixture(scope="module")
def old_python():
    return install_first_release()


@pytest.fixture(scope="module")
def old_server(old_python, tmp_path_factory):
    server = ServeProcess(tmp_path_factory.mktemp("old-server"), database="sqlite")
    server.command[: server.command.index("serve")] = [old_python.with_name("gearplane")]
    with server:
        yield server


@pytest.fixture
def provider():
    with FakeProvider(Say()) as provider:
        yield provider


@pytest.fixture
def old_agent(server, api, old_python, provider, tmp_path):
    """An old agent that follows the new server's version 1."""
    api.publish(build_support_config())
    env = server.read_env("agent") | {"GEARPLANE_NAMESPACE": api.namespace, "GEARPLANE_SERVICE": "legacy"}
    with run_agent_process(env, tmp_path, python=old_python, providers={"cloud": provider.binding}) as agent:
        (instance,) = wait_until(lambda: api.get("fleet")["instances"])
        assert instance["agent_version"] is None
        yield agent


def test_old_agent_follows_and_reports_to_new_server(api, old_agent):
    def wait_for_versions(*expected):
        expression = "[agent.status().version, agent.status().canary_version, agent.status().rejection]"
        wait_until(lambda: old_agent(expression) == [*expected, None])

    assert api.publish(build_support_config("large"), base=1, **UNGUARDED_CANARY)["warnings"] == []
    wait_for_versions(1, 2)
    call = f"agent.complete({CHAT_REQUEST}, intent='faq', key=key)"
    old_agent(f"[agent.feedback({call}.id, good=True) for key in range(20)]")
    wait_for_request_count(api, 20)
    api.post_release_action("promote")
    wait_for_versions(2, None)
    api.post_release_action("rollback")
    wait_for_versions(1, None)


def test_warnings_name_only_the_agents_that_are_too_old(server, api, old_agent):
    config = build_support_config()
    assert api.post("review", config=config)["warnings"] == []
    config["models"]["large"]["max_output_tokens"] = 100
    config["default"]["fallback_on_filter"] = False
    with server.create_agent(api.namespace, service="current"):
        wait_until(lambda: api.get("fleet")["reporting"] == 2)
        assert AGENT_VERSION in {instance["agent_version"] for instance in api.get("fleet")["instances"]}
        (warning,) = api.post("review", config=config)["warnings"]
        assert "too old for fallback_on_filter, max_output_tokens: legacy (1)." in warning

        (disabling_warning,) = api.get("models")["warnings"]
        assert "disabled models: legacy (1)." in disabling_warning
        assert disabling_warning in api.post("models/disable", model="large", reason="a test")["warnings"]
        wait_until(lambda: old_agent("agent.route(intent='report').model") == "medium")
        api.post("models/enable", model="large")

        assert api.publish(config, base=1)["warnings"] == [warning]
        assert "max_output_tokens" in wait_until(lambda: old_agent("agent.status().rejection"))


def test_new_agent_follows_and_reports_to_old_server(old_server, provider, caplog):
    api = old_server.api
    api.publish(build_support_config())
    provider.script("large", Fail(503))
    with old_server.create_agent(providers={"cloud": provider.binding}) as agent:
        api.publish(build_support_config("medium"), base=1, **UNGUARDED_CANARY)
        wait_until(lambda: agent.status().canary_version == 2)
        for key in range(10):
            reply = agent.complete(CHAT_REQUEST, intent="report", key=key, labels={"plan": "pro"})
            agent.feedback(reply.id, good=True)
            list(agent.stream(CHAT_REQUEST, intent="faq", key=key))
        wait_for_request_count(api, 20)
        api.post_release_action("rollback")
        wait_until(lambda: agent.status().canary_version is None)
    assert "control plane" not in caplog.text


def test_agent_without_etcd_says_that_an_old_server_needs_an_upgrade(old_server, tmp_path):
    env = old_server.read_env("agent") | {"GEARPLANE_ETCD": "", "GEARPLANE_CACHE_DIR": str(tmp_path)}
    with pytest.raises(StartupError, match="upgrade the server, or set GEARPLANE_ETCD"):
        Agent.from_env(env)


def build_report_with_every_name():
    """Return a report with each name that an agent can send, and a fault and a reason from the future."""
    faults = (*get_args(FaultKind), "future_fault")
    counters = {
        "calls": 100,
        "faults": dict.fromkeys(faults, 1),
        "fallback_reasons": dict.fromkeys((*faults, *get_args(SkipReason), "future_reason"), 1),
        "scores": {group: [1.0] * 7 for group in get_args(ScoreGroup)},
    }
    gears = get_args(SeriesKey.__annotations__["gear"])
    breakers = [
        BreakerChange(1, "small", "cloud", 1, False, state, state, fault)
        for state in get_args(BreakerState)
        for fault in faults
    ]
    return build_report(*(build_row(gear=gear, **counters) for gear in gears), breakers=breakers)


@pytest.mark.parametrize("fixture_name", ["old_server", "server"])
def test_server_counts_a_report_with_names_that_it_lacks(request, fixture_name):
    target = request.getfixturevalue(fixture_name)
    target.api.post("/namespaces", name="future-names")
    api = ApiTestClient(target.url, target.api.token, "future-names")
    report = build_report_with_every_name()
    rows = report.batches[0].rows
    assert send_report(api, report).status == 422
    assert send_report(api, extract_new_names(report)).status == 200
    total = wait_for_request_count(api, 100 * len(rows))["total"]
    assert total["faults"] == sum(sum(stats.faults.values()) for _, _, stats in rows)


def iter_property_paths(schema, path=()):
    if isinstance(schema, dict):
        for key, child in schema.items():
            if path[-1:] == ("properties",):
                yield *path, key
            yield from iter_property_paths(child, (*path, key))


def test_every_new_config_field_is_a_feature(old_python):
    old_directory = next(old_python.parents[1].glob("lib/*/site-packages/**/models.schema.json")).parent
    for name in ("models.schema.json", "rules.schema.json"):
        old_paths, paths = (
            set(iter_property_paths(json.loads((directory / name).read_bytes())))
            for directory in (old_directory, Path(__file__).parents[2] / "schemas")
        )
        assert paths - old_paths
        assert [path for path in paths - old_paths if FEATURE_PATHS.keys().isdisjoint(path)] == []
