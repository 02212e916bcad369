"""A rollback goes back once, is not undone by accident, and makes no agent worse off."""

import json
from contextlib import closing
from datetime import timedelta

import pytest
import sqlalchemy as sa

from control_plane.db.engine import Database, get_utc_now
from control_plane.releases.sequences import compute_next_sequence
from control_plane.releases.tables import ReleaseRow
from tests.support.configs import build_support_config
from tests.support.synchronization import wait_until

ROUTES = build_support_config()["routes"]
CATCH_ALL = {"name": "catch-all", "target": "large"}
BAD_CONFIGS = {
    "changed field": build_support_config("large"),
    "added route": build_support_config(routes=[*ROUTES, CATCH_ALL]),
    "removed route": build_support_config(routes=ROUTES[:1]),
    "moved route": build_support_config(routes=ROUTES[::-1]),
    "removed field": build_support_config(default={"target": "medium"}),
}


def build_unbound_config():
    config = build_support_config()
    config["models"]["small"]["provider"] = "clod"
    return config


def create_calling_agent(server, api):
    return server.create_agent(api.namespace, providers={"cloud": lambda request: "an answer"})


def shift_release_times(server, api, offset):
    with closing(Database(server.database_url)) as database, database.begin_write() as session:
        update = sa.update(ReleaseRow).filter_by(namespace=api.namespace)
        session.execute(update.values(created_at=get_utc_now() + offset))


@pytest.mark.parametrize("canary_percent", [None, 5])
@pytest.mark.parametrize("kind", BAD_CONFIGS)
def test_rolled_back_change_with_an_unrelated_edit_is_refused(api, kind, canary_percent):
    pipeline = api.create_client("editor", "ci")
    pipeline.publish(build_support_config())
    pipeline.publish(BAD_CONFIGS[kind], canary_percent=canary_percent)
    api.post_release_action("rollback", reason="Errors rose")
    pipeline.publish(build_support_config(assumed_output_tokens=5))

    config = BAD_CONFIGS[kind] | {"escape_message": "unrelated"}
    error = pipeline.post_expecting_error("publish", config=config, reason="Next")
    assert error["code"] == "rolled_back_change"
    assert "version 2, which token:admin rolled back (Errors rose)" in error["message"]
    assert len(error["changes"]) == 1
    assert api.get()["stable"]["number"] == 3


def test_cli_names_the_returning_change_until_it_is_reapplied(api):
    def publish(config, *flags):
        return api.run_cli("publish", "-", "-m", "Next", *flags, stdin=json.dumps(config))

    api.publish(build_support_config())
    api.publish(build_support_config("large"))
    api.post_release_action("rollback")
    refused = publish(build_support_config("large"), "--base", 1)
    assert refused.exit_code == 1
    assert "--reapply" in refused.stderr
    assert "Route questions: target changes from small to large." in refused.stderr

    assert publish(build_support_config("large"), "--reapply").exit_code == 0
    for model in ("small", "large"):
        assert publish(build_support_config(model)).exit_code == 0


def test_rollback_over_several_versions_guards_the_changes_of_each(api):
    api.publish(build_support_config())
    api.publish(build_support_config("large"))
    api.publish(build_support_config("medium"))
    api.post_release_action("rollback", to=1)
    for model in ("large", "medium"):
        error = api.post_expecting_error("publish", config=build_support_config(model), reason="Next")
        assert error["code"] == "rolled_back_change"


@pytest.mark.parametrize("canary_percent", [None, 5])
def test_second_rollback_changes_nothing_unless_it_names_a_version(api, canary_percent):
    api.publish(build_support_config())
    api.publish(build_support_config("medium"))
    api.publish(build_support_config("large"), canary_percent=canary_percent)
    assert api.create_client("editor", "ada").run_cli("rollback", "-m", "Errors rose").exit_code == 0
    sequence = api.post("models/disable", model="large", reason="Down")["release"]["sequence"]

    assert api.post_expecting_error("rollback", expect=sequence)["rollback_to"] == 1
    second = api.run_cli("rollback")
    assert second.exit_code == 1
    assert "version 2 stays: token:ada has already rolled back (Errors rose)" in second.stderr
    assert api.get()["stable"]["number"] == 2
    assert "Version 1 takes all traffic" in api.run_cli("rollback", "--expect", sequence).stdout


def test_rollback_needs_no_target_an_hour_after_the_last(server, api):
    for model in ("small", "medium", "large"):
        api.publish(build_support_config(model))
    api.post_release_action("rollback")
    shift_release_times(server, api, -timedelta(minutes=61))
    assert api.post_release_action("rollback")["release"]["stable_version"] == 1


def test_agent_that_refuses_the_stable_version_runs_its_canary_and_is_not_rolled_back_to_it(server, api):
    api.publish(build_support_config())
    with create_calling_agent(server, api) as agent:
        api.publish(build_unbound_config())
        api.publish(build_support_config("large"), canary_percent=50, guard={"enabled": False})
        wait_until(lambda: agent.status().canary_version == 3)
        assert {agent.route(intent="faq", key=str(key)).version for key in range(100)} == {1, 3}

        api.post_release_action("rollback")
        wait_until(lambda: agent.status().canary_version is None)
        assert (agent.status().version, agent.route(intent="faq").model) == (1, "small")
        assert "clod" in agent.status().rejection
    with create_calling_agent(server, api) as restarted_agent:
        assert restarted_agent.status().version == 1


@pytest.mark.parametrize(("to", "stable_version"), [(None, 1), (2, 2)])
def test_rollback_past_a_refused_version_returns_the_agent_to_the_one_before(server, api, to, stable_version):
    api.publish(build_support_config())
    with create_calling_agent(server, api) as agent:
        api.publish(build_unbound_config())
        wait_until(lambda: agent.status().rejection)
        api.publish(build_support_config("large"))
        wait_until(lambda: agent.status().version == 3 and api.get("fleet")["reporting"])

        outcome = api.post_release_action("rollback", to=to)
        assert outcome["release"]["stable_version"] == stable_version
        assert any("has not bound clod" in warning for warning in outcome["warnings"]) == bool(to)
        wait_until(lambda: agent.status().release == outcome["release"]["sequence"])
        assert agent.status().version == 1


@pytest.mark.parametrize("days_fast", [30, 3000])
def test_sequence_stays_acceptable_to_agents_that_compare_it_with_their_clock(days_fast):
    now = get_utc_now()
    fast_now, now_ms = now + timedelta(days=days_fast), int(now.timestamp() * 1000)
    assert compute_next_sequence(0, None, now + timedelta(days=30)) < now_ms
    sequence = compute_next_sequence(now_ms, now, fast_now)  # release 0.1.0 stored the time as the sequence
    assert sequence < compute_next_sequence(sequence, fast_now, now) < now_ms + 86_400_000


def test_next_release_outranks_one_that_only_an_agent_holds(api):
    served_sequence = api.publish(build_support_config())["release"]["sequence"] + 10**9
    for pid, sequence in enumerate([served_sequence, 2**53]):
        status = {"release": sequence, "version": 9}
        api.post("reports", instance=str(pid), service="chat", host="web", pid=pid, status=status)
    sequence = api.publish(build_support_config("large"))["release"]["sequence"]
    assert served_sequence < sequence < served_sequence + 10**6
