import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime_agent.transport.etcd import EtcdClient, EtcdError, EtcdSettings, WatchCancelledError
from tests.support.proxy import TcpProxy
from tests.support.releases import RELEASE_KEY


def create_reader_client(etcd, url=None):
    return EtcdClient(EtcdSettings((url or etcd.url,), "reader", "reader-secret"))


def test_compare_and_swap_writes_only_when_revision_matches(etcd):
    client = etcd.client
    assert client.get_entry(RELEASE_KEY)[:2] == (None, 0)
    assert client.compare_and_swap(RELEASE_KEY, b"\xff one", 0)
    assert not client.compare_and_swap(RELEASE_KEY, b"two", 0)
    entry = client.get_entry(RELEASE_KEY)
    assert entry.value == b"\xff one"
    assert client.compare_and_swap(RELEASE_KEY, b"", entry.mod_revision)
    assert not client.compare_and_swap(RELEASE_KEY, b"three", entry.mod_revision)
    assert client.get_entry(RELEASE_KEY).value == b""


def test_list_keys_returns_only_keys_with_prefix(etcd):
    for key in ("/gearplane/a/release", "/gearplane/b/release", "/gearplane0", "/other"):
        etcd.put(key, b"x")
    assert [*etcd.client.list_keys("/gearplane/")] == ["/gearplane/a/release", "/gearplane/b/release"]


def test_watch_delivers_large_values_and_deletions(etcd):
    large_value = b"x" * 1_100_000
    changes = etcd.client.watch_key(RELEASE_KEY, etcd.client.get_entry(RELEASE_KEY).revision)
    assert etcd.client.compare_and_swap(RELEASE_KEY, large_value, 0)
    assert next(changes).value == large_value
    etcd.delete(RELEASE_KEY)
    assert next(changes).value is None
    changes.close()


def test_watch_from_compacted_revision_is_cancelled(etcd):
    for value in (b"1", b"2", b"3"):
        etcd.put(RELEASE_KEY, value)
    etcd.compact()
    with pytest.raises(WatchCancelledError, match="compacted"):
        next(etcd.client.watch_key(RELEASE_KEY, 1))


def test_error_includes_etcd_message(etcd):
    etcd.enable_auth()
    with pytest.raises(EtcdError, match="permission denied"):
        create_reader_client(etcd).compare_and_swap(RELEASE_KEY, b"x", 0)


@pytest.mark.parametrize("data_loss", ["restore", "wipe"])
def test_token_issued_before_data_loss_is_replaced(etcd, data_loss):
    etcd.enable_auth()
    etcd.save_snapshot()
    for _ in range(40):  # A token contains a Raft log index, and etcd blocks until it has applied that index.
        etcd.put(RELEASE_KEY, b"lost")
    client = create_reader_client(etcd)
    assert client.get_entry(RELEASE_KEY).value == b"lost"
    etcd.restore_snapshot() if data_loss == "restore" else etcd.wipe_data()
    assert client.get_entry(RELEASE_KEY).value is None


def test_concurrent_logins_all_succeed(etcd):
    etcd.enable_auth()
    barrier = threading.Barrier(8)

    def read_revision(client):
        barrier.wait()
        return client.get_entry(RELEASE_KEY).mod_revision

    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            assert list(pool.map(read_revision, [create_reader_client(etcd)] * 8)) == [0] * 8


def test_call_is_retried_when_keep_alive_connection_is_closed(etcd):
    with TcpProxy(etcd.url) as proxy:
        client = EtcdClient(EtcdSettings((proxy.url,)))
        client.get_entry(RELEASE_KEY)
        pending_disconnects = [True]
        proxy.on_request = lambda data: pending_disconnects and pending_disconnects.pop()
        assert client.get_entry(RELEASE_KEY).value is None
        assert not pending_disconnects


@pytest.mark.parametrize(
    ("endpoints", "env", "expected"),
    [
        (" a:2379, http://b:2379/ ,", {}, ("http://a:2379", "http://b:2379")),
        ("a:2379", {"GEARPLANE_ETCD_CA_FILE": "ca.pem"}, ("https://a:2379",)),
        ("HTTP://[::1]:2379", {}, ("http://[::1]:2379",)),
        ("a, https://b", {}, ("http://a:2379", "https://b")),
    ],
)
def test_endpoints_are_normalized(endpoints, env, expected):
    assert EtcdSettings.from_env(endpoints, env).endpoints == expected


@pytest.mark.parametrize("endpoints", [",", "ftp://a", "http://", "a:port", "http://me:hunter2@a:2379"])
def test_invalid_endpoint_is_rejected_without_echoing_it(endpoints):
    with pytest.raises(EtcdError) as exc_info:
        EtcdSettings.from_env(endpoints, {})
    assert "hunter2" not in str(exc_info.value)
