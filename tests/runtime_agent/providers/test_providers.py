import asyncio
import datetime
import ipaddress
import logging
import ssl
import threading

import openai
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from runtime_agent import GearplaneError, ProviderRefused, StartupError, Unavailable
from runtime_agent.testing import Fail, FakeProvider, Raw
from tests.runtime_agent.call_styles import CHAT_REQUEST, EMBEDDED_STYLES, EmbeddedCaller, build_chain_config
from tests.runtime_agent.gateway.process import write_json
from tests.support.ports import find_free_port
from tests.support.synchronization import wait_until

SECRET = "sk-very/secret-0123456789"
SINGLE_MODEL_CONFIG = build_chain_config(only={"max_retries": 0})


def test_keys_rotate_without_restart_and_invalid_file_is_ignored(
    agent_factory, provider, tmp_path, monkeypatch
):
    monkeypatch.setenv("CLOUD_KEY", "second-key\n")
    path = tmp_path / "providers.yaml"
    path.write_bytes(f"\ufeffcloud:\r\n  base_url: {provider.url}/\r\n  api_key: first-key\r\n".encode())
    agent = agent_factory(SINGLE_MODEL_CONFIG, providers=path)

    def call_and_get_authorization():
        agent.complete(CHAT_REQUEST)
        return provider.requests[-1].headers["authorization"]

    assert call_and_get_authorization() == "Bearer first-key"
    assert provider.requests[0].path == "/v1/chat/completions"
    path.write_text("cloud: {base_url: ")
    assert "providers.yaml is invalid" in wait_until(lambda: agent.status().source_fault)
    assert call_and_get_authorization() == "Bearer first-key"
    path.write_text(f'cloud: {{base_url: "{provider.url}", api_key_env: CLOUD_KEY}}')
    wait_until(lambda: call_and_get_authorization() == "Bearer second-key")
    assert agent.status().source_fault is None


def test_api_key_header_query_and_stream_usage_options_are_applied(agent_factory, provider):
    azure_options = {
        "api_key": "k",
        "api_key_header": "api-key",
        "query": {"api-version": "1 2"},
        "stream_usage": False,
    }
    list(
        agent_factory(SINGLE_MODEL_CONFIG, providers={"cloud": provider.binding | azure_options}).stream(
            CHAT_REQUEST
        )
    )
    (request,) = provider.requests
    assert (request.path, request.headers["api-key"]) == ("/v1/chat/completions?api-version=1+2", "k")
    assert "authorization" not in request.headers
    assert "stream_options" not in request.body


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must map each provider"),
        ("cloud: SECRET", "must be a mapping"),
        ("```yaml\ncloud: {base_url: URL, api_key: SECRET}\n```", "line 1, .*Markdown fence"),
        ("cloud:\n\tapi_key: SECRET", "line 2, .*has a tab"),
        ("cloud:\n  api_key:\u00a0SECRET\n  base_url: URL", "line 2, column 11: found a no-break space"),
        ("cloud:\n  base_url: URL\n  api_key:\u00a0SECRET", "line 3, column 11: found a no-break space"),
        ("cloud: {base_url: URL, api_key:\u00a0SECRET}", "no-break space"),
        ("cloud:\u00a0SECRET", "no-break space"),
        ('{"cloud": {"base_url": URL}\n// SECRET\n}', "line 2, .*no comments"),
        ("cloud:\n  SECRET: 1\n  SECRET: 2", "line 3, column 3: duplicate key; it is also on line 2"),
        ("cloud: {base_url: URL, api_key: *very-secret}", "not valid YAML"),
        ("cloud: {base_url: URL, apikey: SECRET}", 'did you mean "api_key"'),
        ("cloud: {base_url: URL, api_key:SECRET}", "unknown field"),
        ("cloud: {base_url: URL, api_key: *SECRET}", "line 1"),
        ("cloud: {base_url: URL, api_key_env: SECRET}", "the key itself goes in api_key"),
        ("cloud: {base_url: URL, api_key_env: NO_SUCH_KEY}", "NO_SUCH_KEY is not set"),
        ('cloud: {base_url: URL, api_key: "SECRET\\nHost: x"}', "one line"),
        ("cloud: {base_url: 'http://me:SECRET@127.0.0.1'}", "no credentials"),
        ("cloud: {base_url: 'http://127.0.0.1:SECRET'}", "base_url must be"),
        ("cloud: {base_url: URL, api_key: $NO_SUCH_KEY}", "NO_SUCH_KEY, which api_key refers to, is not set"),
        ("cloud: {base_url: URL, api_key: ${SHOP_KEY}}", "line 1, .*must be in quotes"),
        *[
            (f"cloud: {{base_url: URL, api_key: '{reference}'}}", "api_key_env")
            for reference in ("${env:KEY}", "$(KEY)", "{{ .Values.key }}", "%KEY%", "env:KEY")
        ],
        ("shared: &shared {api_key: SECRET}\ncloud: {<<: *shared, base_url: URL}", 'must start with "x-"'),
        ("cloud: {base_url: 'file:///tmp'}", "http:// or https://"),
        ("cloud: {base_url: URL, allow_params: [messages]}", "cannot hold 'messages'"),
    ],
)
def test_invalid_providers_file_error_names_cause_and_omits_key(agent_factory, tmp_path, text, cause):
    path = tmp_path / "providers.yaml"
    path.write_text(text.replace("SECRET", SECRET).replace("URL", '"http://127.0.0.1:1"'))
    with pytest.raises(StartupError, match=cause) as caught:
        agent_factory(SINGLE_MODEL_CONFIG, providers=path)
    assert "very" not in str(caught.value)


@pytest.mark.parametrize(
    ("setting", "expected_key"),
    [
        ("api_key: ${SHOP_KEY}", "shop-key"),
        ("api_key: $SHOP_KEY", "shop-key"),
        ("api_key: os.environ/SHOP_KEY", "shop-key"),
        ("api_key: ${NO_SUCH_KEY:-local}", "local"),
        ("api_key_env: ${SHOP_KEY}", "shop-key"),
        ("headers: {Authorization: 'Bearer ${SHOP_KEY}'}", "shop-key"),
        ("api_key: Bearer literal", "literal"),
        ("api_key: a$SHOP_KEY", "a$SHOP_KEY"),
    ],
)
def test_variable_references_are_expanded(
    agent_factory, provider, tmp_path, monkeypatch, setting, expected_key
):
    monkeypatch.setenv("SHOP_KEY", "shop-key\n")
    monkeypatch.setenv("SHOP_URL", f"{provider.url}/chat/completions")
    path = tmp_path / "providers.yaml"
    path.write_text(f"cloud:\n  base_url: ${{SHOP_URL}}\n  {setting}\n")
    agent_factory(SINGLE_MODEL_CONFIG, providers=path).complete(CHAT_REQUEST)
    (request,) = provider.requests
    assert (request.path, request.headers["authorization"]) == (
        "/v1/chat/completions",
        f"Bearer {expected_key}",
    )


def test_extension_entry_holds_anchors_and_x_ai_is_a_provider(agent_factory, provider, tmp_path):
    path = tmp_path / "providers.yaml"
    path.write_text(f"x-shared: &shared {{api_key: k}}\nx-ai: {{<<: *shared, base_url: '{provider.url}'}}")
    agent = agent_factory(build_chain_config("x-ai", only={}), providers=path)
    agent.complete(CHAT_REQUEST)
    assert (agent.status().providers, provider.requests[0].headers["authorization"]) == (
        ("x-ai",),
        "Bearer k",
    )


def test_call_without_providers_raises_configuration_error(agent_factory):
    with pytest.raises(GearplaneError, match="GEARPLANE_PROVIDERS"):
        agent_factory(SINGLE_MODEL_CONFIG, providers=None).complete(CHAT_REQUEST)


def test_key_echoed_by_provider_is_redacted(agent_factory, provider, records, caplog):
    caplog.set_level(logging.DEBUG)
    agent = agent_factory(SINGLE_MODEL_CONFIG, providers={"cloud": provider.binding | {"api_key": SECRET}})
    provider.script("only", *(Fail(status, f"Bad {SECRET}.", code=SECRET) for status in (400, 401, 500, 500)))
    exposed_values = []
    for error in (ProviderRefused, Unavailable, Unavailable, Unavailable):
        with pytest.raises(error) as caught:
            agent.complete(CHAT_REQUEST)
        exposed_values += [str(caught.value), vars(caught.value), caught.value.__context__]
    assert exposed_values[0] == "Bad [hidden]."
    assert "very" not in repr([exposed_values, records, caplog.text, agent.status()])


def test_redirect_is_not_followed(agent_factory, provider):
    with FakeProvider() as redirect_target:
        provider.script("only", Raw("", 307, headers={"location": f"{redirect_target.url}/chat/completions"}))
        with pytest.raises(Unavailable, match="HTTP 307"):
            agent_factory(SINGLE_MODEL_CONFIG).complete(CHAT_REQUEST)
        assert not redirect_target.requests


def create_self_signed_context(path, common_name="test"):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)]), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem, no_encryption = serialization.Encoding.PEM, serialization.NoEncryption()
    path.write_bytes(
        certificate.public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, no_encryption)
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize("style", EMBEDDED_STYLES)
def test_tls_certificate_and_hostname_are_verified(agent_factory, tmp_path, style):
    path = tmp_path / "ca.pem"
    with FakeProvider(tls=create_self_signed_context(path)) as tls_provider:
        trusted = tls_provider.binding | {"ca_file": str(path)}
        hostname_mismatch = trusted | {"base_url": tls_provider.url.replace("127.0.0.1", "localhost")}
        providers = {"untrusted": tls_provider.binding, "mismatch": hostname_mismatch, "trusted": trusted}
        caller = EmbeddedCaller(style, lambda data: agent_factory(data, providers=providers), tls_provider)
        caller.load_config(**{name: {"provider": name, "max_retries": 0} for name in providers})
        assert [caller.send_request().model for _ in range(2)] == ["trusted"] * 2
        assert tls_provider.calls == {"trusted": 2}


def test_refused_connection_error_names_cause(agent_factory):
    agent = agent_factory(
        SINGLE_MODEL_CONFIG, providers={"cloud": {"base_url": f"http://127.0.0.1:{find_free_port()}/v1"}}
    )
    with pytest.raises(Unavailable, match=r"only: connection \(.*connect"):
        agent.complete(CHAT_REQUEST)


def return_text(request):
    return "Two words"


async def return_completion_async(request):
    await asyncio.sleep(0)
    return {"choices": [{"message": {"role": "assistant", "content": "Two words"}, "finish_reason": "stop"}]}


def yield_deltas(request):
    yield from ("Two", " words")


async def yield_deltas_async(request):
    for delta in ("Two", " words"):
        yield delta


@pytest.mark.parametrize("function", [return_text, return_completion_async, yield_deltas, yield_deltas_async])
@pytest.mark.parametrize("style", EMBEDDED_STYLES)
def test_sync_async_and_generator_callables_work_as_providers(agent_factory, style, function, records):
    caller = EmbeddedCaller(style, lambda data: agent_factory(data, providers={"cloud": function}), None)
    caller.load_config(only={})
    assert caller.send_request().text == "Two words"
    assert (records[0].output_tokens, records[0].usage_estimated) == (3, True)


@pytest.mark.parametrize("style", EMBEDDED_STYLES)
def test_vendor_sdk_errors_from_callable_are_classified(agent_factory, provider, style, records):
    provider.script("first", Fail(429, headers={"retry-after": "100"}))
    provider.script("second", Fail(400, code="context_length_exceeded"))
    with openai.OpenAI(base_url=provider.url, api_key="k", max_retries=0) as client:
        providers = {"cloud": lambda request: client.chat.completions.create(**request)}
        caller = EmbeddedCaller(style, lambda data: agent_factory(data, providers=providers), None)
        caller.load_config(first={}, second={}, third={})
        assert caller.send_request().text == "Hello from third."
    assert [attempt.fault for attempt in records[0].attempts] == ["throttled", "context_overflow", None]
    assert not records[0].usage_estimated


@pytest.mark.parametrize("style", EMBEDDED_STYLES)
def test_hanging_or_raising_callable_triggers_fallback(agent_factory, style, records):
    released = threading.Event()

    async def hang_async(request):
        await asyncio.sleep(600)

    providers = {
        "blocks": lambda request: released.wait(60),
        "hangs": hang_async,
        "raises": lambda request: 1 / 0,
        "ok": return_text,
    }
    caller = EmbeddedCaller(style, lambda data: agent_factory(data, providers=providers), None)
    timeouts = {"blocks": 50, "hangs": 50, "raises": 60_000, "ok": 60_000}
    caller.load_config(
        **{name: {"provider": name, "max_retries": 0, "timeout_ms": timeouts[name]} for name in providers}
    )
    assert caller.send_request().model == "ok"
    assert [attempt.fault for attempt in records[0].attempts] == ["timeout", "timeout", "connection", None]
    released.set()
    wait_until(lambda: not any(thread.name == "gearplane-provider" for thread in threading.enumerate()))


def test_provider_that_the_live_release_needs_outlives_its_removal(agent_factory, provider, tmp_path):
    providers_path = write_json(tmp_path / "providers.json", {"cloud": provider.binding})
    config_path = write_json(tmp_path / "routing.json", build_chain_config(only={}))
    agent = agent_factory(config_path, providers=providers_path)
    write_json(providers_path, {"other": provider.binding})
    assert "lacks providers that the live release needs" in wait_until(lambda: agent.status().source_fault)
    assert agent.complete(CHAT_REQUEST).model == "only"
    write_json(config_path, build_chain_config("other", only={}))
    wait_until(lambda: agent.status().version == 2)
    assert (agent.status().source_fault, agent.complete(CHAT_REQUEST).model) == (None, "only")


def test_ca_file_under_an_unknown_user_is_a_startup_error(agent_factory):
    binding = {"base_url": "https://127.0.0.1/v1", "ca_file": "~no-such-user/ca.pem"}
    with pytest.raises(StartupError, match=r"~no-such-user/ca\.pem is not a file"):
        agent_factory(SINGLE_MODEL_CONFIG, providers={"cloud": binding})
