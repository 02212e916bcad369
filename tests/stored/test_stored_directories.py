"""Compatibility with a data directory and an agent cache written by release 0.1.0.

The data directory holds three versions, an account with a draft, and three calls that cost 0.25 each on a
route with a daily budget of 1. The agent cache holds the last release and that day's spend file.
The passwords and tokens are test data.
"""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from runtime_agent import Agent, Unavailable
from tests.support.browser import PASSWORD
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient

STORED_DIRECTORY = Path(__file__).parent / "0.1.0"
STABLE_KEY = "0"


def unpack_agent_cache(output_directory):
    """Extract the cache, and copy its spend file to today and tomorrow, as the test may span midnight."""
    shutil.unpack_archive(STORED_DIRECTORY / "agent-cache.tar.xz", output_directory)
    (spend_file,) = (output_directory / "cache" / "spend").iterdir()
    content, suffix = spend_file.read_bytes(), spend_file.name[len("2027-01-07") :]
    for day_count in (0, 1):
        day = datetime.now(UTC).date() + timedelta(day_count)
        spend_file.with_name(f"{day}{suffix}").write_bytes(content)


# This is a single test because the stored etcd port is fixed, so parallel tests would conflict.
def test_stored_data_directory_and_agent_cache_load_without_data_loss(tmp_path):
    shutil.unpack_archive(STORED_DIRECTORY / "data-directory.tar.xz", tmp_path)
    unpack_agent_cache(tmp_path)
    server = ServeProcess(tmp_path, database="sqlite")
    stored_env, stored_admin_token = server.read_env("agent"), server.read_env("admin")["GEARPLANE_TOKEN"]

    # etcd is not running yet, so the release and the spend come from the cache.
    offline_env = stored_env | {"GEARPLANE_URL": "", "GEARPLANE_CACHE_DIR": str(tmp_path / "cache")}
    with Agent.from_env(offline_env) as agent:
        assert (agent.status().version, agent.status().canary_version) == (1, 3)
        features = {"intent": "report", "key": STABLE_KEY, "est_output_tokens": 0}
        assert agent.route(est_input_tokens=12_400, **features).model == "large"
        with pytest.raises(Unavailable, match="budget"):
            agent.route(est_input_tokens=12_600, **features)

    with server:
        api = server.api
        assert api.token == stored_admin_token
        assert server.read_env("agent") == stored_env | {"GEARPLANE_URL": server.url}
        history = [(version["number"], version["standing"]) for version in api.get("versions")["versions"]]
        assert history == [(3, "canary"), (2, "rolled_back"), (1, "stable")]
        console = ConsoleHttpClient(server.url)
        assert console.post("/sign-in", name="editor@example.com", password=PASSWORD).status_code == 302
        assert json.dumps("# 草稿\nmodels: {}\n") in console.get("/n/default/edit").text
        with server.create_agent() as agent:
            agent.feedback((STORED_DIRECTORY / "reply-id.txt").read_text().strip(), good=True)
            api.post_release_action("promote")
            wait_until(lambda: agent.status().version == 3)
            assert agent.route(intent="faq").model == "medium"
