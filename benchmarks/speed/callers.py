"""Benchmarks one library in its own process. Reads one job per line and prints the CPU time per call."""

import asyncio
import inspect
import json
import os
import sys
import tempfile
import time
from itertools import cycle, islice

from benchmarks.speed import inputs
from benchmarks.speed.inputs import API_KEY, CHUNK_COUNT, CHUNK_TEXT, REPLY_TEXT

_TENSORZERO_CONFIG = """
[gateway]
observability.enabled = false
disable_pseudonymous_usage_analytics = true
[models.small]
routing = ["cloud"]
[models.small.providers.cloud]
type = "openai"
api_base = "{upstream}/v1"
model_name = "small"
api_key_location = "none"
[functions.support]
type = "chat"
[functions.support.variants.only]
type = "chat_completion"
model = "small"
"""


# Each factory returns workloads by name. A workload takes a request and returns whether it succeeded.
def create_gearplane_workloads(upstream, match_on="intent"):
    from runtime_agent import Agent

    agent, features = Agent.from_env(), inputs.build_features(match_on)
    features_with_size = features | {"est_input_tokens": 250}

    async def acomplete(request):
        reply = await agent.acomplete(request, **features)
        return reply.text == REPLY_TEXT and reply.cost and reply.rule == "last"

    async def astream(request):
        stream = agent.astream(request, **features)
        return "".join([delta async for delta in stream.text()]) == CHUNK_TEXT * CHUNK_COUNT

    def complete(request):
        reply = agent.complete(request, **features)
        return reply.text == REPLY_TEXT and reply.cost and reply.rule == "last"

    return {
        "choose": lambda _: agent.route(**features_with_size).route.name == "last",
        "route": lambda request: agent.route(request, **features).route.name == "last",
        "complete": complete,
        "acomplete": acomplete,
        "stream": lambda request: (
            "".join(agent.stream(request, **features).text()) == CHUNK_TEXT * CHUNK_COUNT
        ),
        "astream": astream,
    }


def create_sdk_workloads(upstream, library, client_kind):
    """Call through the SDK `library`, with the `agent`'s HTTP client or its `own`."""
    import anthropic
    import openai

    from runtime_agent import Agent

    options = {"api_key": API_KEY, "base_url": f"{upstream}/v1" if library == "openai" else upstream}
    sync_options = async_options = options
    if client_kind == "agent":
        agent = Agent.from_env()
        sync_options = options | {"http_client": agent.create_http_client()}
        async_options = options | {"http_client": agent.create_async_http_client()}
    if library == "openai":
        sync_api = openai.OpenAI(**sync_options).chat.completions
        async_api = openai.AsyncOpenAI(**async_options).chat.completions
    else:
        sync_api = anthropic.Anthropic(**sync_options).messages
        async_api = anthropic.AsyncAnthropic(**async_options).messages
    fields = {"model": "support", "max_tokens": 1024}

    def is_expected_reply(reply):
        text = reply.choices[0].message.content if library == "openai" else reply.content[0].text
        return text == REPLY_TEXT

    def get_chunk_text(event):
        if library == "openai":
            return "".join(choice.delta.content or "" for choice in event.choices)
        return event.delta.text if event.type == "content_block_delta" else ""

    def stream(request):
        events = sync_api.create(**fields, **request, stream=True)
        return "".join(map(get_chunk_text, events)) == CHUNK_TEXT * CHUNK_COUNT

    async def acomplete(request):
        return is_expected_reply(await async_api.create(**fields, **request))

    return {
        "complete": lambda request: is_expected_reply(sync_api.create(**fields, **request)),
        "acomplete": acomplete,
        "stream": stream,
    }


def create_litellm_workloads(upstream):
    from litellm import Router

    router = Router(model_list=inputs.build_litellm_deployments(upstream))

    async def acomplete(request):
        return (await router.acompletion("support", **request)).choices[0].message.content == REPLY_TEXT

    return {
        "choose": lambda _: router.get_available_deployment("support")["model_name"] == "support",
        "complete": lambda request: (
            router.completion("support", **request).choices[0].message.content == REPLY_TEXT
        ),
        "acomplete": acomplete,
    }


def create_tensorzero_workloads(upstream):
    from tensorzero import AsyncTensorZeroGateway, TensorZeroGateway

    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        file.write(_TENSORZERO_CONFIG.format(upstream=upstream))
        file.flush()
        sync_client = TensorZeroGateway.build_embedded(config_file=file.name)
        async_client = AsyncTensorZeroGateway.build_embedded(config_file=file.name, async_setup=False)

    def complete(request):
        return sync_client.inference(function_name="support", input=request).content[0].text == REPLY_TEXT

    async def acomplete(request):
        return (await async_client.inference(function_name="support", input=request)).content[
            0
        ].text == REPLY_TEXT

    return {"complete": complete, "acomplete": acomplete}


def create_pycurl_workloads(upstream):
    """The baseline: only JSON encoding, HTTP and decoding, with the libraries that the agent uses."""
    import msgspec
    import pycurl

    def create_handle():
        curl = pycurl.Curl()
        curl.setopt(pycurl.URL, f"{upstream}/v1/chat/completions")
        curl.setopt(pycurl.HTTPHEADER, ["Content-Type: application/json", f"Authorization: Bearer {API_KEY}"])
        return curl

    sync_client, async_client, multi = create_handle(), create_handle(), pycurl.AsyncCurlMulti()

    def is_expected_reply(content):
        return msgspec.json.decode(content)["choices"][0]["message"]["content"] == REPLY_TEXT

    def complete(request):
        sync_client.setopt(pycurl.POSTFIELDS, msgspec.json.encode(request))
        return is_expected_reply(sync_client.perform_rb())

    async def acomplete(request):
        parts = []
        async_client.setopt(pycurl.POSTFIELDS, msgspec.json.encode(request))
        async_client.setopt(pycurl.WRITEFUNCTION, parts.append)
        await multi.add_handle(async_client)
        return is_expected_reply(b"".join(parts))

    return {"complete": complete, "acomplete": acomplete}


_WORKLOAD_FACTORIES = {
    "gearplane": create_gearplane_workloads,
    "sdk": create_sdk_workloads,
    "litellm": create_litellm_workloads,
    "tensorzero": create_tensorzero_workloads,
    "pycurl": create_pycurl_workloads,
}


async def _await_all(workload, requests):
    for request in requests:
        assert await workload(request)


def _measure_cpu_per_call(workload, requests, min_cpu_s, loop):
    """Return the CPU time per call across all threads, so that background work is included."""
    started_at, call_count = time.process_time(), 0
    while (spent_s := time.process_time() - started_at) < min_cpu_s:
        batch = list(islice(cycle(requests), len(requests) * (1 + call_count // len(requests) // 4)))
        if inspect.iscoroutinefunction(workload):
            loop.run_until_complete(_await_all(workload, batch))
        else:
            assert all(map(workload, batch))
        call_count += len(batch)
    return spent_s / call_count


def _serve_jobs(library, *arguments):
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some libraries write to stdout
    workloads, prompts, loop = (
        _WORKLOAD_FACTORIES[library](*arguments),
        inputs.build_prompts(),
        asyncio.new_event_loop(),
    )
    warmed_up = set()
    for line in sys.stdin:
        name, prompt, min_cpu_s = json.loads(line)
        if name not in warmed_up:
            warmed_up.add(name)
            _measure_cpu_per_call(workloads[name], prompts[prompt], 0.1, loop)
        print(
            _measure_cpu_per_call(workloads[name], prompts[prompt], min_cpu_s, loop), file=output, flush=True
        )


if __name__ == "__main__":
    _serve_jobs(*sys.argv[1:])
