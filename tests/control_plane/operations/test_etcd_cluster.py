"""Three etcd members over TLS, with the users that `gearplane etcd` sets up."""

import json
from contextlib import closing

import pytest

from runtime_agent import Agent, StartupError
from runtime_agent.transport.etcd import EtcdClient, EtcdError, EtcdSettings
from tests.control_plane.operations.commands import (
    ETCD_ROOT,
    ETCD_USERS,
    get_server_options,
    run_doctor,
    run_expecting_failure,
    run_successfully,
)
from tests.support.configs import build_support_config
from tests.support.etcd_cluster import EtcdCluster
from tests.support.releases import RELEASE_KEY
from tests.support.server import ApiTestClient, ServeProcess
from tests.support.synchronization import wait_until


@pytest.fixture
def cluster(tmp_path):
    with EtcdCluster(tmp_path / "cluster", tls=True) as started:
        run_successfully(
            "etcd", "secure", "--etcd", started.endpoints, env=started.env | ETCD_USERS | ETCD_ROOT
        )
        started.set_credentials("root", "root-secret")
        yield started


@pytest.fixture
def cluster_server(tmp_path, cluster):
    with ServeProcess(
        tmp_path / "server", "--etcd", cluster.endpoints, env=cluster.env | ETCD_USERS
    ) as server:
        server.api.publish(build_support_config())
        yield server


def open_client(endpoints, env):
    return closing(EtcdClient(EtcdSettings.from_env(endpoints, env)))


def test_releases_are_delivered_after_member_failures_and_quorum_loss(cluster_server, cluster):
    def publish_config(number):
        return cluster_server.api.publish(build_support_config(escape_message=str(number)))

    def get_findings():
        return run_doctor(*get_server_options(cluster_server), env=cluster.env | ETCD_USERS)

    with cluster_server.create_agent() as agent:
        cluster.save_snapshot()
        for version, member in enumerate(cluster.members, 2):  # covers the agent's member and the leader
            member.kill()
            publish_config(version)
            wait_until(lambda version=version: agent.status().version == version)
            cluster.start()

        first, second, _ = cluster.members
        first.kill()
        wait_until(
            lambda: (
                (findings := get_findings()).count(" etcd: ") == 1
                and f"warning etcd: {first.url}" in findings
            )
        )
        second.kill()
        assert not publish_config(5)["delivered"]
        assert agent.route(intent="faq").version == 4
        wait_until(lambda: "lost its quorum" in get_findings())

        cluster.restore_snapshot()
        wait_until(lambda: agent.status().version == 5, 60)


def test_client_fails_over_from_frozen_member(cluster):
    frozen, *others = cluster.members
    with open_client(cluster.endpoints, cluster.env) as client:
        for member in others:  # forces the client onto the member that will be frozen
            member.kill()
            wait_until(lambda: cluster.find_leader() and frozen.is_ready())
            wait_until(lambda: client.get_entry(RELEASE_KEY))
            cluster.start()
        frozen.suspend()
        wait_until(lambda: all(member.is_ready() for member in others))
        assert client.compare_and_swap(RELEASE_KEY, b"after", 0)


def test_agent_user_can_read_only_its_namespaces(cluster_server, cluster, tmp_path):
    for name in ("shop", "shop-eu"):
        cluster_server.api.post("/namespaces", name=name)
        ApiTestClient(cluster_server.url, cluster_server.api.token, name).publish(build_support_config())
    operator_env = cluster.env | ETCD_USERS | ETCD_ROOT
    add_agent_command = ("etcd", "add-agent", "--json", *get_server_options(cluster_server)[:2])
    env = cluster_server.read_env("agent") | json.loads(
        run_successfully(*add_agent_command, "shop", "-n", "shop", "-n", "default", env=operator_env)
    )
    env["GEARPLANE_CACHE_DIR"] = str(tmp_path / "cache")

    with Agent.from_env(env, namespace="shop") as agent, open_client(cluster.endpoints, env) as client:
        with pytest.raises(StartupError, match="permission denied"):
            # With the token, which covers every namespace, the agent would fetch the release over HTTP.
            Agent.from_env(env | {"GEARPLANE_URL": "", "GEARPLANE_TOKEN": ""}, namespace="shop-eu")
        with pytest.raises(EtcdError, match="permission denied"):
            client.compare_and_swap("/gearplane/shop/release", b"{}", 0)
        assert client.get_entry(RELEASE_KEY).value

        assert json.loads(run_successfully(*add_agent_command, "shop", "-n", "shop", env=operator_env)) == {
            "GEARPLANE_ETCD_USER": "shop"
        }
        with pytest.raises(EtcdError, match="permission denied"):
            client.get_entry(RELEASE_KEY)
        ApiTestClient(cluster_server.url, cluster_server.api.token, "shop").publish(
            build_support_config("large")
        )
        wait_until(lambda: agent.status().version == 2)

    assert "non-agent permissions" in run_expecting_failure(
        *add_agent_command, "server", "-n", "shop", env=cluster.env | ETCD_ROOT
    )
    assert "server-secret" not in (cluster_server.data_dir / "agent.env").read_text()
    assert "etcd" not in run_doctor(*get_server_options(cluster_server), env=operator_env)
    assert "GEARPLANE_ETCD_CA_FILE" in run_doctor(*get_server_options(cluster_server), env=ETCD_USERS)
    overprivileged = {"GEARPLANE_AGENT_ETCD_USER": "server", "GEARPLANE_AGENT_ETCD_PASSWORD": "server-secret"}
    assert "can write default, shop, shop-eu" in run_doctor(
        *get_server_options(cluster_server), env=operator_env | overprivileged
    )
    underprivileged = {"GEARPLANE_ETCD_USER": "agents", "GEARPLANE_ETCD_PASSWORD": "agents-secret"}
    assert "server cannot write default" in run_doctor(
        *get_server_options(cluster_server), env=operator_env | underprivileged
    )


def test_etcd_secure_is_idempotent_and_requires_force_with_foreign_keys(etcd):
    secure_command, env = ("etcd", "secure", "--etcd", etcd.url), ETCD_USERS | ETCD_ROOT
    assert "set GEARPLANE_ETCD_ROOT_PASSWORD" in run_expecting_failure(*secure_command, env=ETCD_USERS)
    assert "is off" in run_expecting_failure("etcd", "add-agent", "a", "-n", "b", "--etcd", etcd.url, env=env)
    etcd.put("/registry/pods", b"theirs")
    assert "--force" in run_expecting_failure(*secure_command, env=env)
    assert etcd.client.get_entry("/registry/pods").value == b"theirs"

    run_successfully(*secure_command, "--force", env=env)
    assert "authentication failed" in run_expecting_failure(
        *secure_command, env=env | {"GEARPLANE_ETCD_ROOT_PASSWORD": "wrong"}
    )
    rotated = env | {"GEARPLANE_ETCD_PASSWORD": "rotated"}
    run_successfully(*secure_command, env=rotated)
    with open_client(etcd.url, rotated) as client:
        assert client.compare_and_swap(RELEASE_KEY, b"ours", 0)
        with pytest.raises(EtcdError, match="permission denied"):
            client.get_entry("/registry/pods")


def test_add_agent_works_with_managed_etcd(server, api):
    api.publish(build_support_config())
    lines = run_successfully(
        "etcd", "add-agent", api.namespace, "-n", api.namespace, *get_server_options(server)[:2]
    ).split()
    with open_client(
        server.read_env("agent")["GEARPLANE_ETCD"], dict(line.split("=") for line in lines)
    ) as client:
        assert client.get_entry(f"/gearplane/{api.namespace}/release").value
        with pytest.raises(EtcdError, match="permission denied"):
            client.get_entry(RELEASE_KEY)
