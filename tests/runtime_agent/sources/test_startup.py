"""Agent startup with and without etcd, a cache and credentials."""

import json
import re
import stat
import subprocess
from pathlib import Path

import pytest

from runtime_agent import Agent, StartupError
from tests.runtime_agent.sources.traffic import wait_for_version
from tests.support.etcd import EtcdServer
from tests.support.ports import find_free_port
from tests.support.proxy import TcpProxy
from tests.support.releases import RELEASE_KEY, build_canary, encode_release
from tests.support.synchronization import wait_until


@pytest.fixture
def cache_file(etcd, env, etcd_agent_factory):
    etcd.put(RELEASE_KEY, encode_release(1, canary=build_canary(2, 5)))
    etcd_agent_factory().close()
    (path,) = Path(env["GEARPLANE_CACHE_DIR"]).iterdir()
    return path


def test_cached_release_is_served_until_etcd_recovers(etcd, etcd_agent_factory, cache_file):
    etcd.stop()
    agent = etcd_agent_factory()
    assert (agent.status().version, agent.status().canary_version) == (1, 2)
    assert etcd.url in agent.status().source_fault
    assert stat.S_IMODE(cache_file.stat().st_mode) == 0o600
    etcd.start()
    etcd.put(RELEASE_KEY, encode_release(3))
    wait_for_version(agent, 3)
    wait_until(lambda: agent.status().source_fault is None)


@pytest.mark.parametrize("outage", ["stop", "suspend"])
def test_startup_fails_when_etcd_is_down_and_cache_is_empty(etcd, etcd_agent_factory, outage):
    getattr(etcd, outage)()
    with pytest.raises(StartupError, match=f"cannot read etcd .{etcd.url}.*no usable release is cached"):
        etcd_agent_factory()


@pytest.mark.parametrize(
    "content",
    [encode_release(9)[:-40], encode_release(9).replace(b"cloud", b"clout")],
    ids=["truncated", "altered"],
)
def test_corrupt_cache_is_ignored_and_replaced(etcd, etcd_agent_factory, cache_file, content):
    cache_file.write_bytes(content)
    etcd.stop()
    with pytest.raises(StartupError, match="no usable release is cached"):
        etcd_agent_factory()
    etcd.start()
    assert etcd_agent_factory().status().version == 1
    etcd.stop()
    assert etcd_agent_factory().status().version == 1


def test_cache_with_altered_sequence_does_not_block_next_release(etcd, etcd_agent_factory, cache_file):
    release = json.loads(cache_file.read_bytes())
    sequence = str(release["sequence"])
    altered, count = re.subn(
        rf'("sequence": ?){sequence}', rf"\g<1>{int(sequence) + 7}", cache_file.read_text()
    )
    assert count == 1
    cache_file.write_text(altered)
    etcd.put(RELEASE_KEY, encode_release(2))
    assert etcd_agent_factory().status().version == 2


@pytest.mark.parametrize("fault", ["failed write", "deleted", "damaged"])
def test_cache_is_rewritten_without_etcd(etcd, etcd_agent_factory, cache_file, logged_warnings, fault):
    agent = etcd_agent_factory()
    directory, moved_directory = cache_file.parent, cache_file.parent.with_name("moved")
    if fault == "failed write":
        directory.rename(moved_directory)
        directory.touch()
        wait_until(logged_warnings)
    etcd.put(RELEASE_KEY, encode_release(3))
    wait_for_version(agent, 3)
    etcd.stop()
    if fault == "failed write":
        (link := directory.with_name("link")).symlink_to(moved_directory)
        link.replace(directory)
    elif fault == "deleted":
        cache_file.unlink()
    else:
        cache_file.write_text("{")
    wait_until(lambda: cache_file.exists() and "rule-3" in cache_file.read_text())
    assert etcd_agent_factory().status().version == 3


def test_cache_of_another_endpoint_is_not_used(etcd_agent_factory, cache_file):
    with pytest.raises(StartupError):
        etcd_agent_factory(GEARPLANE_ETCD=f"127.0.0.1:{find_free_port()}")


def test_lagging_process_does_not_overwrite_newer_cache(etcd, etcd_agent_factory, cache_file):
    with etcd_agent_factory() as agent:
        cache_file.write_bytes(encode_release(9))
        for version in (3, 4):  # Once version 4 is served, the cache write for version 3 has finished.
            etcd.put(RELEASE_KEY, encode_release(version))
            wait_until(lambda version=version: agent.status().version == version)
    assert cache_file.read_bytes() == encode_release(9)


def test_unwritable_cache_logs_one_warning(etcd, etcd_agent_factory, tmp_path, logged_warnings):
    (tmp_path / "file").touch()
    etcd.put(RELEASE_KEY, encode_release(1))
    agent = etcd_agent_factory(GEARPLANE_CACHE_DIR=str(tmp_path / "file" / "cache"))
    for version in (2, 3):
        etcd.put(RELEASE_KEY, encode_release(version))
        wait_for_version(agent, version)
    assert ["release cache" in warning for warning in logged_warnings()] == [True]


@pytest.mark.parametrize(
    ("value", "expected_message"), [(None, "nothing is published yet"), (b"{}", "is required")]
)
def test_startup_error_gives_cause_when_no_release_is_usable(
    etcd, etcd_agent_factory, value, expected_message
):
    if value:
        etcd.put(RELEASE_KEY, value)
    with pytest.raises(StartupError, match=expected_message):
        etcd_agent_factory()


def test_credential_errors_give_cause_without_password(etcd, etcd_agent_factory):
    etcd.put(RELEASE_KEY, encode_release(1))
    credentials = etcd.enable_auth()
    with pytest.raises(StartupError, match="set GEARPLANE_ETCD_USER and GEARPLANE_ETCD_PASSWORD"):
        etcd_agent_factory()
    with pytest.raises(StartupError, match="invalid user ID or password") as exc_info:
        etcd_agent_factory(**credentials | {"GEARPLANE_ETCD_PASSWORD": "hunter2"})
    assert "hunter2" not in str(exc_info.value)
    assert etcd_agent_factory(**credentials).route().version == 1


@pytest.mark.parametrize("stored_suffix", ["", "\r\n"])
def test_credentials_may_end_with_a_newline(etcd, etcd_agent_factory, stored_suffix):
    etcd.put(RELEASE_KEY, encode_release(1))
    credentials = etcd.enable_auth()
    etcd.client.call_method(
        "auth/user/changepw", {"name": "reader", "password": f"reader-secret{stored_suffix}"}
    )
    agent = etcd_agent_factory(**{name: f"{value}\r\n" for name, value in credentials.items()})
    assert agent.route().version == 1


class TestWithShortLivedTokens:
    @pytest.fixture
    def etcd(self, tmp_path):
        """An etcd with JWT tokens, whose TTL is configurable. Its simple tokens always last five minutes."""
        key = create_certificate(tmp_path, "tokens")[1]
        subprocess.run(["openssl", "pkey", "-pubout", "-in", key, "-out", f"{key}.pub"], check=True)
        tokens = f"--auth-token=jwt,priv-key={key},pub-key={key}.pub,sign-method=RS256,ttl=2s"
        server = EtcdServer(tmp_path / "etcd", tokens).start()
        yield server
        server.stop()

    def test_expired_token_is_replaced_without_warnings(self, etcd, etcd_agent_factory, logged_warnings):
        etcd.put(RELEASE_KEY, encode_release(1))
        credentials, sent = etcd.enable_auth(), []
        with TcpProxy(etcd.url, sent.append) as proxy:
            agent = etcd_agent_factory(GEARPLANE_ETCD=proxy.url, **credentials)
            wait_until(lambda: sum(b"/v3/auth/authenticate" in data for data in sent) >= 2)
            etcd.put(RELEASE_KEY, encode_release(2))
            wait_for_version(agent, 2)
            assert logged_warnings() == []


def create_certificate(directory, name, field="O"):
    """Create a self-signed certificate for 127.0.0.1, and return the certificate and key paths."""
    files = str(directory / f"{name}.pem"), str(directory / f"{name}.key")
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/{field}={name}"]
    extensions = [
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "extendedKeyUsage=serverAuth,clientAuth",
    ]
    subprocess.run(
        [*request, *extensions, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True
    )
    return files


class TestWithMutualTls:
    @pytest.fixture
    def etcd(self, tmp_path):
        cert, key = create_certificate(tmp_path, "ours")
        cert_with_cn, _ = create_certificate(tmp_path, "named", "CN")
        (trusted_ca_path := tmp_path / "trusted.pem").write_text(
            Path(cert).read_text() + Path(cert_with_cn).read_text()
        )
        flags = (
            f"--cert-file={cert}",
            f"--key-file={key}",
            f"--trusted-ca-file={trusted_ca_path}",
            "--client-cert-auth",
        )
        server = EtcdServer(tmp_path / "etcd", *flags, ca_file=cert, cert_file=cert, key_file=key).start()
        server.put(RELEASE_KEY, encode_release(1))
        yield server
        server.stop()

    @pytest.fixture
    def env(self, env, tmp_path):
        files = {"CA": "ours.pem", "CERT": "ours.pem", "KEY": "ours.key"}
        return env | {f"GEARPLANE_ETCD_{kind}_FILE": str(tmp_path / name) for kind, name in files.items()}

    def test_updates_are_applied_and_watch_closes_without_warnings(self, etcd, env, logged_warnings):
        with Agent.from_env(env) as agent:
            etcd.put(RELEASE_KEY, encode_release(2))
            wait_for_version(agent, 2)
        assert logged_warnings() == []

    def test_password_auth_works_with_client_certificate_without_cn(self, etcd, etcd_agent_factory, tmp_path):
        credentials = etcd.enable_auth()
        assert etcd_agent_factory(**credentials).status().version == 1
        cn_cert_env = {"CERT_FILE": tmp_path / "named.pem", "KEY_FILE": tmp_path / "named.key"}
        cn_cert_env = {f"GEARPLANE_ETCD_{name}": str(path) for name, path in cn_cert_env.items()}
        with pytest.raises(StartupError, match="certificate that has a CN"):
            etcd_agent_factory(**credentials | cn_cert_env, GEARPLANE_CACHE_DIR=str(tmp_path / "empty"))

    def test_tls_misconfiguration_errors_give_cause(self, etcd_agent_factory, tmp_path):
        for variables, expected_message in [
            (
                {"GEARPLANE_ETCD_CA_FILE": create_certificate(tmp_path, "theirs")[0]},
                "certificate verify failed",
            ),
            ({"GEARPLANE_ETCD_CA_FILE": ""}, "certificate verify failed"),
            ({"GEARPLANE_ETCD_CA_FILE": str(tmp_path / "absent.pem")}, "GEARPLANE_ETCD_CA_FILE.*absent.pem"),
            ({"GEARPLANE_ETCD_CERT_FILE": "", "GEARPLANE_ETCD_KEY_FILE": ""}, "cannot read etcd"),
        ]:
            with pytest.raises(StartupError, match=expected_message):
                etcd_agent_factory(**variables)
