"""A revocation reaches the gateway, and holds, whatever else fails."""

import secrets
import shutil
import subprocess

import pytest

from runtime_agent.protocol.keys import KeySet, encode_keys_document, get_keys_etcd_key, parse_keys_document
from tests.support.configs import build_support_config
from tests.support.gateway_keys import KeyedGateway
from tests.support.server import GEARPLANE_COMMAND, ServeProcess
from tests.support.synchronization import wait_until

PROVIDERS = {"cloud": {"base_url": "http://127.0.0.1:9/v1"}}  # never called


@pytest.fixture
def own_server(tmp_path, etcd):
    with ServeProcess(tmp_path / "server", f"--etcd={etcd.url}", database="sqlite") as server:
        server.api.publish(build_support_config())
        yield server


def create_gateway(directory, server, **options):
    return KeyedGateway(directory / "gateway", server, server.api, PROVIDERS, workers=1, **options)


def revoke_new_key(gateway, name):
    secret = gateway.issue_key(name)
    gateway.api.post(f"keys/{name}/revoke")
    gateway.wait_for_status(secret, 401)
    return secret


def test_a_revocation_arrives_over_http_alone(server, api, tmp_path):
    api.publish(build_support_config())
    with KeyedGateway(tmp_path, server, api, PROVIDERS, workers=1, etcd=False) as gateway:
        assert gateway.send_as(revoke_new_key(gateway, "leaked")).json()["error"]["code"] == "key_revoked"


def test_a_revocation_arrives_over_etcd_alone_and_bad_values_change_nothing(own_server, etcd, tmp_path):
    secret = own_server.api.post("keys", name="kept")["key"]
    with create_gateway(tmp_path, own_server, GEARPLANE_URL="", GEARPLANE_GATEWAY_KEYS="") as gateway:
        assert "Key:" not in gateway.log_path.read_text()
        revoked_secret = revoke_new_key(gateway, "leaked")
        own_server.stop()
        etcd.put(
            get_keys_etcd_key("default"), encode_keys_document("default", 1, KeySet("", [], {})).decode()
        )
        etcd.put(get_keys_etcd_key("default"), "not JSON")
        wait_until(lambda: "rejected an update of the gateway keys" in gateway.log_path.read_text())
        assert [gateway.collect_statuses(key) for key in (secret, revoked_secret)] == [{200}, {401}]


def test_a_revocation_arrives_with_etcd_down_and_holds_across_restarts(own_server, etcd, tmp_path):
    gateway = create_gateway(tmp_path, own_server)
    with gateway:
        secret = gateway.issue_key("kept")
        etcd.stop()
        revoked_secret = revoke_new_key(gateway, "leaked")
        own_server.kill()
    with gateway:
        assert [gateway.collect_statuses(key) for key in (secret, revoked_secret)] == [{200}, {401}]
        shutil.rmtree(gateway.cache_directory / "keys")
        (worker,) = gateway.list_workers()
        worker.kill()
        wait_until(lambda: not worker.is_running() and gateway.is_ready())
        assert [gateway.collect_statuses(key) for key in (secret, revoked_secret)] == [{200}, {401}]
    shutil.rmtree(gateway.cache_directory / "keys", ignore_errors=True)
    with gateway:
        assert gateway.collect_statuses(secret) == {401}
        assert "has received no issued keys" in gateway.send_as(secret).json()["error"]["message"]


def test_a_document_too_large_for_etcd_is_fetched_over_http(own_server, etcd, tmp_path):
    for index in range(140):
        own_server.api.post(
            "keys", name=f"large-{index}", intents=[secrets.token_urlsafe(96) for _ in range(64)]
        )
    key = get_keys_etcd_key("default")
    wait_until(lambda: parse_keys_document(etcd.client.get_entry(key).value, "default")[1] is None)
    secret = own_server.api.post("keys", name="small")["key"]
    with create_gateway(tmp_path, own_server) as gateway:
        gateway.wait_for_status(secret, 200)
        revoke_new_key(gateway, "leaked")


@pytest.mark.parametrize("is_database_lost", [False, True])
def test_a_revocation_and_a_rotation_survive_a_restore(own_server, tmp_path, is_database_lost):
    def run_command(*arguments):
        command = [*GEARPLANE_COMMAND, *arguments, tmp_path / "backup", "--data-dir", own_server.data_dir]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    api = own_server.api
    revoked_secret, old_secret = (api.post("keys", name=name)["key"] for name in ("leaked", "rotated"))
    run_command("backup")
    api.post("keys/leaked/revoke")
    new_secret = api.post("keys/rotated/rotate", overlap_s=0)["key"]
    with create_gateway(tmp_path, own_server, GEARPLANE_URL="") as gateway:
        gateway.wait_for_status(new_secret, 200)
        own_server.stop()
        if is_database_lost:
            for path in own_server.data_dir.glob("gearplane.db*"):
                path.unlink()
        assert ("leaked stays revoked" in run_command("restore", "--replace")) != is_database_lost
        own_server.start()
        wait_until(lambda: api.get("keys/leaked")["state"] == "revoked")
        gateway.issue_key("after-restore")
        statuses = [gateway.collect_statuses(key) for key in (revoked_secret, old_secret, new_secret)]
        assert statuses == [{401}, {401}, {200}]
