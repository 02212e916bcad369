"""A database of release 0.1.0 gains gateway keys."""

import gzip
from pathlib import Path

from tests.control_plane.operations.commands import run_successfully
from tests.support.gateway_keys import KeyedGateway
from tests.support.server import ServeProcess


def test_a_migrated_database_issues_keys(database_url, etcd, tmp_path):
    backup = gzip.compress((Path(__file__).parent / "0.1.0" / "backup.jsonl").read_bytes())
    run_successfully("restore", "-", "--database-url", database_url, stdin=backup)
    providers = {"cloud": {"base_url": "http://127.0.0.1:9/v1"}}  # never called
    with ServeProcess(tmp_path / "server", "--etcd", etcd.url, "--database-url", database_url) as server:
        server.api.post("teams", name="support", budgets={"month": 500})
        with KeyedGateway(tmp_path, server, server.api, providers, workers=1) as gateway:
            secret = gateway.issue_key("bot", team="support")
            assert server.api.get("teams")["teams"][0]["key_count"] == 1
            server.api.post("keys/bot/revoke")
            gateway.wait_for_status(secret, 401)
