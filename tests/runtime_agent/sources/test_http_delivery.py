"""Delivery over HTTP, alone and beside etcd's watch."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest
from werkzeug.wrappers import Request, Response

from control_plane.db.engine import Database
from control_plane.releases.plans import Publication
from control_plane.services import ControlPlane
from control_plane.versions.draft import Draft
from runtime_agent import Agent, StartupError
from runtime_agent.protocol.release import get_release_key
from runtime_agent.sources.inbox import DocumentInbox
from runtime_agent.sources.release_store import ReleaseStore
from runtime_agent.testing import FakeProvider, Say
from runtime_agent.transport.etcd import EtcdClient, EtcdSettings
from tests.runtime_agent.gateway.process import GatewayProcess
from tests.support.configs import build_support_config
from tests.support.ports import find_free_port
from tests.support.proxy import TcpProxy
from tests.support.releases import RELEASE_KEY, encode_release
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until
from tests.support.wsgi import serve_wsgi_app


def build_http_env(server, cache_directory):
    return {
        "GEARPLANE_URL": server.url,
        "GEARPLANE_TOKEN": server.read_env("agent")["GEARPLANE_TOKEN"],
        "GEARPLANE_CACHE_DIR": str(cache_directory),
    }


@pytest.fixture
def http_env(server, api, tmp_path):
    return build_http_env(server, tmp_path / "cache") | {"GEARPLANE_NAMESPACE": api.namespace}


def test_idle_agent_follows_releases_and_restarts_from_its_cache(api, server, http_env):
    api.publish(build_support_config())
    is_disconnected = False
    with TcpProxy(server.url, lambda _: is_disconnected) as proxy:
        env = http_env | {"GEARPLANE_URL": proxy.url}
        with Agent.from_env(env) as agent:
            api.publish(build_support_config("large"), base=1)
            wait_until(lambda: agent.status().version == 2)
            wait_until(lambda: api.get("fleet")["counts"]["applied"] == 1)
        is_disconnected = True
        with Agent.from_env(env) as agent:
            assert agent.route(intent="faq").model == "large"
            assert agent.status().source_fault
            api.post_release_action("rollback")
            is_disconnected = False
            wait_until(lambda: (agent.status().version, agent.status().source_fault) == (1, None))


def test_unchanged_release_is_not_sent_again(api):
    sequence = api.publish(build_support_config())["release"]["sequence"]
    for tags, expected_status in [(f'"1", "{sequence}"', 304), ('"1"', 200)]:
        response = api.send_request("GET", "documents/release", headers={"If-None-Match": tags})
        assert response.status == expected_status
    assert response.json()["sequence"] == sequence


def test_startup_error_names_the_cause(server, http_env):
    for variables, expected_message in [
        ({}, "Nothing has been published"),
        ({"GEARPLANE_NAMESPACE": "prodd"}, "no namespace prodd"),
        ({"GEARPLANE_TOKEN": "gp_wrong"}, "token is unknown"),
        ({"GEARPLANE_TOKEN": "gp_…"}, "printable ASCII"),
        ({"GEARPLANE_URL": f"{server.url}/api/v1"}, "check the URL"),
        ({"GEARPLANE_URL": f"http://127.0.0.1:{find_free_port()}"}, "Connection refused"),
        ({"GEARPLANE_URL": ""}, "set GEARPLANE_URL and GEARPLANE_TOKEN"),
        ({"GEARPLANE_CONFIG": "routing.yaml"}, "are both set"),
    ]:
        with pytest.raises(StartupError, match=expected_message):
            Agent.from_env(http_env | variables)


def test_first_fetch_is_retried_after_transient_errors(api, http_env):
    api.publish(build_support_config())
    statuses = [503, 429]

    @Request.application
    def serve_document(request):
        if statuses:
            return Response(status=statuses.pop())
        return Response(api.send_request("GET", "documents/release").data)

    with (
        serve_wsgi_app(serve_document) as url,
        Agent.from_env(http_env | {"GEARPLANE_URL": url}, reporting=False) as agent,
    ):
        assert agent.status().version == 1


def test_config_variable_follows_a_file(tmp_path):
    path = tmp_path / "routing.yaml"
    path.write_text(json.dumps(build_support_config("large")))
    with Agent.from_env({"GEARPLANE_CONFIG": str(path), "GEARPLANE_CACHE_DIR": str(tmp_path)}) as agent:
        assert agent.route(intent="faq").model == "large"


def test_rollback_arrives_and_new_agents_start_while_etcd_is_frozen(tmp_path):
    with ServeProcess(tmp_path) as server:
        server.api.publish(build_support_config())
        server.api.publish(build_support_config("large"), base=1)
        (etcd,) = server.list_children()
        with server.create_agent() as agent:
            etcd.send_signal(signal.SIGSTOP)
            assert not server.api.post_release_action("rollback")["delivered"]
            wait_until(lambda: agent.status().version == 1)
            env = server.read_env("agent") | {"GEARPLANE_CACHE_DIR": str(tmp_path / "empty")}
            with Agent.from_env(env) as new_agent:
                assert new_agent.status().version == 1


def test_rollback_is_committed_before_a_failing_etcd_is_contacted(etcd, tmp_path):
    live_versions = []

    def record_version_and_disconnect(_):
        status = plane.get_status("default")
        live_versions.append(status.stable and status.stable.number)
        return True

    with (
        TcpProxy(etcd.url, record_version_and_disconnect) as proxy,
        closing(Database(f"sqlite:///{tmp_path / 'gearplane.db'}")) as database,
    ):
        plane = ControlPlane(database, EtcdClient(EtcdSettings((proxy.url,))))
        for base, model in enumerate(("small", "large")):
            draft = Draft.from_source(json.dumps(build_support_config(model)))
            outcome = plane.releases.publish_config("default", Publication(draft, "tests", "a test", base))
        live_versions.clear()
        plane.releases.roll_back("default", outcome.release.sequence, None, "tests", "")
    assert set(live_versions) == {1}


def test_agent_keeps_its_release_when_the_database_is_restored(tmp_path):
    with ServeProcess(tmp_path, database="sqlite") as server:
        server.api.publish(build_support_config())
        server.stop()
        shutil.copytree(server.data_dir, tmp_path / "backup")
        server.start().api.publish(build_support_config("large"), base=1)
        with Agent.from_env(build_http_env(server, tmp_path / "cache")) as agent:
            server.stop()
            shutil.rmtree(server.data_dir)
            (tmp_path / "backup").rename(server.data_dir)
            server.start()
            wait_until(lambda: server.api.get("fleet")["counts"]["ahead"])
            assert agent.route(intent="faq").model == "large"
            server.api.publish(build_support_config("medium"), base=1)
            wait_until(lambda: agent.route(intent="faq").model == "medium")


def test_invalid_copy_in_etcd_does_not_hide_the_servers_release(api, etcd, http_env):
    """The server does not write to this etcd, as in a partition, so it does not repair the key."""

    def publish_with_invalid_copy(model, base):
        api.publish(build_support_config(model), base=base)
        release = api.get("documents/release")
        release["stable"]["hash"] = "0" * 64
        etcd.put(get_release_key(api.namespace), json.dumps(release))

    publish_with_invalid_copy("small", base=0)
    with Agent.from_env(http_env | {"GEARPLANE_ETCD": etcd.url}) as agent:
        assert agent.status().version == 1
        publish_with_invalid_copy("large", base=1)
        wait_until(lambda: (agent.status().version, agent.status().rejection) == (2, None))


def test_lagging_source_neither_causes_nor_clears_a_rejection():
    store = ReleaseStore("default", None)
    inbox = DocumentInbox("release", store)
    inbox.receive_from_server(encode_release(2))
    for stale_value in (encode_release(1), None):
        inbox.receive_from_etcd(RELEASE_KEY, stale_value)
        assert (store.live.stable.version, store.rejection) == (2, None)

    inbox.receive_from_server(encode_release(3).replace(b'"hash"', b'"hush"'))
    inbox.receive_from_etcd(RELEASE_KEY, encode_release(2))
    assert store.rejection

    inbox.receive_from_etcd(RELEASE_KEY, encode_release(4))
    inbox.receive_from_server(encode_release(2))
    assert (store.live.stable.version, store.rejection) == (4, None)


FORKING_PROGRAM = """
import os, sys, time
from runtime_agent import Agent

agent = Agent.from_env()
if child := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(flush=True)
for _ in range(1000):
    if agent.status().version == 2:
        sys.exit()
    time.sleep(0.02)
sys.exit(1)
"""


def test_forked_child_follows_releases(api, http_env):
    api.publish(build_support_config())
    with subprocess.Popen(
        [sys.executable, "-c", FORKING_PROGRAM], env=http_env, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        api.publish(build_support_config("large"), base=1)
    assert process.returncode == 0


def test_gateway_needs_only_url_and_token(api, http_env, tmp_path):
    api.publish(build_support_config())
    request = {"model": "faq", "messages": [{"role": "user", "content": "Hello"}]}
    with (
        FakeProvider(Say()) as provider,
        GatewayProcess(tmp_path, {"cloud": provider.binding}, None, **http_env) as gateway,
    ):
        api.publish(build_support_config("large"), base=1)
        wait_until(lambda: gateway.post_chat(request).headers["x-gearplane-model"] == "large")
        assert wait_until(lambda: api.get("fleet")["reporting"]) == 1
