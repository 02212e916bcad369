"""A scorer from `gearplane train`, through a canary, a promotion and a rollback in a real agent."""

import json

from runtime_agent.testing import FakeProvider
from tests.support.configs import build_support_config
from tests.support.outcomes import WEAK_SUBJECTS, build_rows
from tests.support.synchronization import wait_until

ROUTE = {"name": "help", "match": {"intent": "faq"}, "gears": {"fast": "small", "slow": "large"}}
CONFIG = build_support_config(routes=[ROUTE])


def test_scorer_follows_its_version(api, server, tmp_path):
    config_path, data_path, trained_path = (tmp_path / name for name in ("a.json", "b.jsonl", "c.yaml"))
    config_path.write_text(json.dumps(CONFIG))
    data_path.write_text("".join(json.dumps(row) + "\n" for row in build_rows(500)))
    options = "--route", "help", "--data", data_path, "--output", trained_path, "--slow-share", 30
    assert api.run_cli("train", config_path, *options).exit_code == 0
    api.publish(CONFIG)
    plan_text = api.run_cli("plan", trained_path).stdout
    assert "scorer" in plan_text
    assert len(plan_text) < 3000

    with (
        FakeProvider() as provider,
        server.create_agent(api.namespace, providers={"cloud": provider.binding}) as agent,
    ):

        def collect_choices(subject):
            request = {"model": "faq", "messages": [{"role": "user", "content": f"my {subject} from today"}]}
            replies = (agent.complete(request, key=f"user-{key}") for key in range(30))
            return {(reply.version, reply.model) for reply in replies}

        def wait_for_choices(*expected):
            wait_until(lambda: collect_choices(WEAK_SUBJECTS[0]) == set(expected))

        wait_for_choices((1, "small"))
        result = api.run_cli("publish", trained_path, "-m", "Trained", "--canary", 50)
        assert result.exit_code == 0, result.output
        wait_for_choices((1, "small"), (2, "large"))
        assert collect_choices("parcel") == {(1, "small"), (2, "small")}
        result = api.run_cli("promote", "-m", "Good")
        assert result.exit_code == 0, result.output
        wait_for_choices((2, "large"))
        assert api.run_cli("rollback", "-m", "Undo").exit_code == 0
        wait_for_choices((1, "small"))
