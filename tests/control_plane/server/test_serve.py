"""`gearplane serve` with its managed etcd."""

import re
import shutil
import stat
import subprocess

import psutil
import pytest
import urllib3

from runtime_agent.transport.etcd import EtcdClient, EtcdError, EtcdSettings
from tests.support.configs import build_support_config
from tests.support.releases import RELEASE_KEY
from tests.support.server import GEARPLANE_COMMAND, ServeProcess
from tests.support.synchronization import wait_until


def create_etcd_client(env, *, authenticate=True):
    return EtcdClient(EtcdSettings.from_env(env["GEARPLANE_ETCD"], env if authenticate else {}))


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_defaults_are_private_files_loopback_and_authentication(server):
    for name in ("admin.env", "agent.env", "server.json", "gearplane.db"):
        assert stat.S_IMODE((server.data_dir / name).stat().st_mode) == 0o600
    assert all(
        re.fullmatch(r"[\w:/.-]+", value)
        for value in (server.read_env("admin") | server.read_env("agent")).values()
    )
    processes = [psutil.Process(server.process.pid), *server.list_children()]
    listeners = [
        connection.laddr
        for process in processes
        for connection in process.net_connections("tcp")
        if connection.status == "LISTEN"
    ]
    assert [address.ip for address in listeners] == ["127.0.0.1", "127.0.0.1"]

    with pytest.raises(EtcdError, match="needs credentials"):
        create_etcd_client(server.read_env("agent"), authenticate=False).get_entry(RELEASE_KEY)
    with pytest.raises(EtcdError, match="permission denied"):
        create_etcd_client(server.read_env("agent")).compare_and_swap("/gearplane/other/release", b"{}", 0)
    assert urllib3.request("GET", f"{server.url}/api/v1/namespaces/default").status == 401
    assert urllib3.request("GET", f"{server.url}/healthz").status == 200


def test_server_restarts_after_stop_crash_and_etcd_data_loss(tmp_path):
    def stop_server():
        (etcd,) = server.list_children()
        assert server.stop() == 0
        assert not etcd.is_running()

    def crash_with_etcd():
        for child in server.list_children():
            child.kill()
        server.kill()

    def delete_etcd_data():
        stop_server()
        shutil.rmtree(server.data_dir / "etcd")

    with ServeProcess(tmp_path) as server:
        env_files = server.read_env("admin"), server.read_env("agent")
        server.api.publish(build_support_config())
        with server.create_agent() as agent:
            for version, shut_down in enumerate(
                (stop_server, server.kill, crash_with_etcd, delete_etcd_data), 2
            ):
                shut_down()
                server.start()
                assert (server.read_env("admin"), server.read_env("agent")) == env_files
                assert server.api.publish(build_support_config(escape_message=str(version)))["delivered"]
                wait_until(lambda version=version: agent.status().version == version)


def test_managed_etcd_is_restarted_after_crash(tmp_path):
    with ServeProcess(tmp_path) as server:
        (etcd,) = server.list_children()
        etcd.kill()
        server.api.publish(build_support_config())
        wait_until(lambda: server.api.get()["delivered"])
        assert [child.pid != etcd.pid for child in server.list_children()] == [True]


def test_data_directory_or_port_in_use_is_reported_and_running_server_is_unaffected(server, api, tmp_path):
    port = server.url.split(":")[2]
    for flags, expected_text in [
        (["--data-dir", server.data_dir], "another Gearplane server is using"),
        (["--data-dir", tmp_path, "--port", port], f"port {port}: Address already in use"),
    ]:
        result = subprocess.run(
            [*GEARPLANE_COMMAND, "serve", *flags], capture_output=True, text=True, timeout=60
        )
        assert result.returncode == 1
        assert expected_text in result.stderr
    assert api.publish(build_support_config())["delivered"]
