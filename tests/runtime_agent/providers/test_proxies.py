"""The proxy resolves the provider's host name, so these tests connect to loopback only."""

from urllib.parse import urlsplit

import pytest

from runtime_agent import Unavailable
from runtime_agent.providers.proxies import get_proxy_url
from runtime_agent.testing import FakeProvider
from tests.runtime_agent.call_styles import CHAT_REQUEST
from tests.runtime_agent.providers.test_providers import SINGLE_MODEL_CONFIG, create_self_signed_context
from tests.support.ports import find_free_port

REMOTE_BINDING = {"base_url": "http://provider.test/v1"}


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxy_is_used_except_for_loopback(agent_factory, provider, monkeypatch, variable):
    with FakeProvider() as proxy:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.port}")
        for binding in (REMOTE_BINDING, provider.binding):
            agent_factory(SINGLE_MODEL_CONFIG, providers={"cloud": binding}).complete(CHAT_REQUEST)
        assert [request.path for request in proxy.requests] == ["http://provider.test/v1/chat/completions"]
    assert provider.calls == {"only": 1}


@pytest.mark.parametrize(
    ("url", "no_proxy", "is_direct"),
    [
        ("http://localhost:8080", "", True),
        ("http://[::1]:8080", "", True),
        ("http://gpu.test:8000", "gpu.test:8000", True),
        ("http://gpu.test:8001", "gpu.test:8000", False),
        ("https://gpu.test", "other.test, GPU.test:443", True),
        ("http://a.gpu.test", ".gpu.test", True),
        ("http://a.gpu.test", "*.gpu.test", True),
        ("http://egpu.test", "gpu.test,", False),
        ("http://192.0.2.7:8000", "192.0.2.0/24", True),
        ("http://192.0.2.7:8000", "192.0.2.7:8000", True),
        ("http://192.0.2.7:8000", "192.0.2.8", False),
        ("http://[2001:db8::1]:8000", "[2001:db8::1]:8000", True),
        ("http://gpu.test", "*", True),
    ],
)
def test_no_proxy_entries_match_hosts_ports_and_networks(monkeypatch, url, no_proxy, is_direct):
    monkeypatch.setenv("ALL_PROXY", "http://proxy.test")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert get_proxy_url(urlsplit(url)) == ("" if is_direct else "http://proxy.test")


@pytest.mark.parametrize("trust_source", ["default_ca_file", "ca_file"])
def test_https_proxy_is_verified_with_a_private_ca(agent_factory, tmp_path, monkeypatch, trust_source):
    ca_path, other_path = tmp_path / "ca.pem", tmp_path / "other.pem"
    create_self_signed_context(other_path, "other")
    with FakeProvider(tls=create_self_signed_context(ca_path)) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"https://127.0.0.1:{proxy.port}")

        def complete_request(default_ca_file=other_path, ca_file=other_path):
            monkeypatch.setenv("SSL_CERT_FILE", str(default_ca_file))
            providers = {"cloud": REMOTE_BINDING | {"ca_file": str(ca_file)}}
            return agent_factory(SINGLE_MODEL_CONFIG, providers=providers).complete(CHAT_REQUEST)

        assert complete_request(**{trust_source: ca_path}).model == "only"
        with pytest.raises(Unavailable, match=r"through the proxy .*certificate"):
            complete_request()


@pytest.mark.parametrize("suffix", ["", "x"])
def test_connection_error_names_the_proxy_without_its_password(agent_factory, monkeypatch, suffix):
    address = f"127.0.0.1:{find_free_port()}{suffix}"
    monkeypatch.setenv("HTTP_PROXY", f"http://me:hunter2@{address}")
    with pytest.raises(Unavailable, match=f"through the proxy {address}") as caught:
        agent_factory(SINGLE_MODEL_CONFIG, providers={"cloud": REMOTE_BINDING}).complete(CHAT_REQUEST)
    assert "hunter2" not in str(caught.value)
