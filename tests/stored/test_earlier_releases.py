"""Compatibility with data written by earlier releases. Each release has an immutable fixture directory.

Each directory holds three versions (the second rolled back, the third a canary) and eight recorded calls.
The key and tokens in the backup are test data.
"""

import gzip
import json
from pathlib import Path

import pytest
import urllib3

from tests.control_plane.operations.commands import run_successfully
from tests.support.configs import build_support_config
from tests.support.releases import RELEASE_KEY
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until

FIXTURE_DIRECTORIES = sorted(path.parent for path in Path(__file__).parent.glob("*/backup.jsonl"))
pytestmark = pytest.mark.parametrize(
    "fixture_directory", FIXTURE_DIRECTORIES, ids=lambda directory: directory.name
)


def test_restored_backup_preserves_release_history_and_counters(
    fixture_directory, database_url, etcd, tmp_path
):
    run_successfully(
        "restore",
        "-",
        "--database-url",
        database_url,
        stdin=gzip.compress((fixture_directory / "backup.jsonl").read_bytes()),
    )
    with ServeProcess(tmp_path / "server", "--etcd", etcd.url, "--database-url", database_url) as server:
        api = server.api
        assert (
            wait_until(lambda: etcd.client.get_entry(RELEASE_KEY).value)
            == (fixture_directory / "release.json").read_bytes()
        )
        history = [(version["number"], version["standing"]) for version in api.get("versions")["versions"]]
        assert history == [(3, "canary"), (2, "rolled_back"), (1, "stable")]
        assert api.get("versions/3")["reason"] == "试用中型模型"
        metrics = urllib3.request(
            "GET", f"{server.url}/metrics", headers={"Authorization": f"Bearer {api.token}"}
        )
        assert b'requests_total{namespace="default",rule="questions"} 8.0' in metrics.data
        with server.create_agent() as agent:
            assert (agent.status().version, agent.status().canary_version) == (1, 3)
            api.post_release_action("promote")
            wait_until(lambda: agent.route(intent="faq").model == "medium" and agent.status().version == 3)


def test_stored_decision_log_can_be_replayed(fixture_directory, tmp_path):
    (draft_path := tmp_path / "draft.json").write_text(json.dumps(build_support_config("large")))
    result = json.loads(
        run_successfully("replay", draft_path, "--traffic", fixture_directory / "decisions.jsonl", "--json")
    )
    assert (result["requests"], result["after"]["total"]["cost"]) == (8, pytest.approx(0.096))
