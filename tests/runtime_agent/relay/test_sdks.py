"""The official SDKs, through the gateway and through an embedded agent's HTTP clients."""

import asyncio
import gc
import itertools

import anthropic
import openai
import pydantic
import pytest

from runtime_agent.testing import Fail, Hang, Say
from tests.runtime_agent.api_formats import FORMAT_NAMES, build_request
from tests.runtime_agent.call_styles import ESCAPE_MESSAGE, build_chain_config
from tests.runtime_agent.gateway.process import GATEWAY_KEY, GatewayProcess
from tests.support.synchronization import wait_until

MESSAGES = [{"role": "user", "content": "Hello?"}]
MODEL = {"max_retries": 0, "breaker": {"consecutive_failures": 999, "window_failures": 999}}
# The intent of each format's name goes to an endpoint of that format.
CONFIG = {
    "models": {name: MODEL | {"provider": name} for name in FORMAT_NAMES},
    "routes": [{"name": name, "match": {"intent": name}, "target": name} for name in FORMAT_NAMES],
    "default": {"target": "chat"},
    "escape_message": ESCAPE_MESSAGE,
}
API_ERRORS = (openai.APIError, anthropic.APIError)
for_each_pair = pytest.mark.parametrize(
    ("caller_format", "intent"), list(itertools.product(FORMAT_NAMES, repeat=2))
)


class City(pydantic.BaseModel):
    name: str


@pytest.fixture(scope="module")
def gateway(shared_provider, tmp_path_factory):
    providers = {name: shared_provider.binding | {"api": name} for name in FORMAT_NAMES}
    origins = {"GEARPLANE_GATEWAY_CORS_ORIGINS": "https://App.example:443/, http://localhost:3000"}
    with GatewayProcess(tmp_path_factory.mktemp("sdks"), providers, CONFIG, **origins) as gateway:
        yield gateway
    assert "Traceback" not in gateway.log_path.read_text()


@pytest.fixture(params=["gateway", "embedded"])
def create_client(request, api):
    """A function that returns an SDK's client for a format."""
    url = request.getfixturevalue("gateway").url if request.param == "gateway" else None
    api.start_agent(CONFIG)

    def create(format_name, is_async=False):
        classes = (
            (anthropic.Anthropic, anthropic.AsyncAnthropic)
            if format_name == "messages"
            else (openai.OpenAI, openai.AsyncOpenAI)
        )
        if url:
            options = {"base_url": url if format_name == "messages" else f"{url}/v1"}
        else:
            options = {"http_client": api.agent.create_async_http_client() if is_async else api.client}
        return classes[is_async](api_key=GATEWAY_KEY, max_retries=0, **options)

    return create


def open_stream(client, format_name, intent):
    if format_name == "chat":
        return client.chat.completions.stream(model=intent, messages=MESSAGES)
    if format_name == "responses":
        return client.responses.stream(model=intent, input=MESSAGES)
    return client.messages.stream(model=intent, messages=MESSAGES, max_tokens=100)


def get_final_reply(stream, format_name):
    name = {"chat": "completion", "responses": "response", "messages": "message"}[format_name]
    return getattr(stream, f"get_final_{name}")()


@for_each_pair
def test_sdk_parses_structured_output(create_client, provider, caller_format, intent):
    provider.script(intent, Say('{"name": "Oslo"}'))
    with create_client(caller_format) as client:
        if caller_format == "chat":
            reply = client.chat.completions.parse(model=intent, messages=MESSAGES, response_format=City)
            parsed = reply.choices[0].message.parsed
        elif caller_format == "responses":
            parsed = (
                reply := client.responses.parse(model=intent, input="Hello?", text_format=City)
            ).output_parsed
        else:
            reply = client.messages.parse(model=intent, messages=MESSAGES, max_tokens=100, output_format=City)
            parsed = reply.parsed_output
    assert parsed == City(name="Oslo")
    assert reply._request_id in reply.id  # the SDKs document this attribute as public


@for_each_pair
@pytest.mark.parametrize("is_async", [False, True])
def test_sdk_assembles_a_slow_stream(create_client, provider, caller_format, intent, is_async):
    provider.script(
        intent, Say("One two three", reasoning="Hm.", tool_calls=[("find", {"id": 7})], gap_s=0.002)
    )

    async def read_async_stream():
        async with (
            create_client(caller_format, True) as client,
            open_stream(client, caller_format, intent) as stream,
        ):
            return await get_final_reply(stream, caller_format)

    if is_async:
        reply = asyncio.run(read_async_stream())
    else:
        with create_client(caller_format) as client, open_stream(client, caller_format, intent) as stream:
            reply = get_final_reply(stream, caller_format)
    text = reply.model_dump_json(warnings=False)
    assert all(part in text for part in ('"One two three"', '"find"', "Hm."))
    assert "gp1_" in reply.id


@for_each_pair
def test_sdk_raises_on_an_outage_and_on_a_broken_stream(create_client, provider, caller_format, intent):
    provider.script(intent, Fail(500), Say("One two three", cut="drop", cut_after=1))
    with create_client(caller_format) as client:
        for message in (ESCAPE_MESSAGE, "broke off"):
            with (
                pytest.raises(API_ERRORS, match=message),
                open_stream(client, caller_format, intent) as stream,
            ):
                get_final_reply(stream, caller_format)


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_closing_a_stream_cancels_the_providers_request(create_client, provider, format_name):
    provider.script(format_name, Say("One two", cut="hang", cut_after=1))
    with create_client(format_name) as client, open_stream(client, format_name, format_name) as stream:
        next(stream)
    wait_until(lambda: provider.requests[0].hung_up)


def test_anthropic_sdk_counts_tokens_and_lists_models(create_client, provider):
    provider.script("messages", Say(input_tokens=12))
    with create_client("messages") as client:
        assert client.beta.messages.count_tokens(model="messages", messages=MESSAGES).input_tokens == 12
        assert [model.display_name for model in client.models.list()] == ["auto", *sorted(FORMAT_NAMES)]
        with pytest.raises(anthropic.NotFoundError, match="not_found_error"):
            client.messages.batches.list()


def test_embedded_client_takes_a_pool_name_as_an_intent_and_obeys_the_sdks_timeout(agent_factory, provider):
    provider.script("first", Say(), Hang())
    agent = agent_factory(build_chain_config(first={}))
    with openai.OpenAI(api_key="unused", http_client=agent.create_http_client(), timeout=0.2) as client:
        assert (
            client.with_options(timeout=60).chat.completions.create(model="first", messages=MESSAGES).model
            == "first"
        )
        with pytest.raises(openai.InternalServerError) as caught:
            client.chat.completions.create(model="first", messages=MESSAGES)
    assert caught.value.response.json()["gearplane"]["attempts"][0]["fault"] == "deadline"


def test_abandoned_embedded_stream_is_cancelled(api, provider):
    provider.script("first", Say("One two", cut="hang", cut_after=1))
    api.load_config(first="chat")
    request = api.client.build_request(
        "POST", "http://agent/v1/responses", json=build_request("responses", streamed=True)
    )
    api.client.send(request, stream=True)
    gc.collect()
    wait_until(lambda: provider.requests[0].hung_up)


@pytest.mark.parametrize("header", ["x-api-key", "api-key"])
def test_gateway_takes_its_key_in_other_headers(gateway, provider, header):
    def post_message(key):
        body = build_request("messages")
        return gateway.http.request(
            "POST", f"{gateway.url}/v1/messages?beta=true", json=body, headers={header: key}
        )

    assert post_message("wrong").json()["error"]["type"] == "authentication_error"
    assert post_message(GATEWAY_KEY).status == 200
    assert GATEWAY_KEY not in str(provider.requests[0].headers)


@pytest.mark.parametrize(
    ("origin", "is_allowed"), [("https://app.example", True), ("https://app.example.org", False)]
)
def test_cors_allows_the_listed_origins_alone(gateway, shared_gateway, provider, origin, is_allowed):
    preflight = {"origin": origin, "access-control-request-headers": "authorization,x-stainless-os"}
    responses = [
        gateway.http.request("OPTIONS", f"{gateway.url}/v1/responses", headers=preflight),
        gateway.post_chat({"messages": MESSAGES}, {"origin": origin}),
        gateway.post_chat({"messages": MESSAGES, "stream": True}, {"origin": origin}),
        gateway.post_chat({}, {"origin": origin}),
    ]
    assert [response.status for response in responses] == [200, 200, 200, 400]
    assert {response.headers.get("access-control-allow-origin") for response in responses} == {
        origin if is_allowed else None
    }
    assert ("x-stainless-os" in responses[0].headers.get("access-control-allow-headers", "")) == is_allowed
    assert (
        "access-control-allow-origin"
        not in shared_gateway.send_request("GET", "/v1/models", preflight).headers
    )
