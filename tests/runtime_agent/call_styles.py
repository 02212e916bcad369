"""A common interface to the six call styles, so that one table of test cases covers all of them."""

import asyncio
import itertools
import json
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

from runtime_agent import ProviderRefused, RequestRefused, StreamBroken, Unavailable
from runtime_agent.formats.chat.stream import get_chunk_text
from runtime_agent.limits.spend_counters import SpendLedger
from tests.runtime_agent.gateway.process import GATEWAY_KEY, write_json
from tests.support.synchronization import wait_until

CHAT_REQUEST = {"messages": [{"role": "user", "content": "Hello there, how are you today?"}]}
ESCAPE_MESSAGE = "Please come back later."
EMBEDDED_STYLES = ["complete", "acomplete", "stream", "astream"]
ALL_STYLES = [*EMBEDDED_STYLES, "gateway", "gateway-stream"]
STREAMING_STYLES = [style for style in ALL_STYLES if style.endswith("stream")]
# Tests share one gateway. A unique provider and route name gives each test its own breaker and budget.
PROVIDER_NAMES = [f"p{number}" for number in range(400)]
_provider_name_cycle = itertools.cycle(PROVIDER_NAMES)


@dataclass
class CallResult:
    """The outcome of a call. `status` is the gateway's HTTP status, or "broken" if a stream failed."""

    status: int | str = 200
    text: str = ""
    model: str | None = None
    degraded_from: str | None = None
    reason: str | None = None
    message: str | None = None
    retry_after: float | None = None
    chunks: list = field(default_factory=list)


def build_chain_config(provider="cloud", route=None, **models):
    """Build a config with one route whose chain is `models`, in descending order of priority."""
    target, *fallbacks = models
    pool = {
        name: {"provider": provider, "priority": priority, "cost_per_k": 1} | fields
        for priority, (name, fields) in enumerate(models.items(), 1)
    }
    chain = {"target": target} | ({"fallback": fallbacks} if fallbacks else {}) | (route or {})
    return {"models": pool, "routes": [{"name": provider, **chain}], "escape_message": ESCAPE_MESSAGE}


class EmbeddedCaller:
    """Calls an in-process agent with `complete`, `acomplete`, `stream` or `astream`."""

    def __init__(self, style, agent_factory, provider):
        self.style, self._agent_factory, self._provider = style, agent_factory, provider
        self.streamed = style in STREAMING_STYLES

    def load_config(self, route=None, **models):
        self.agent = self._agent_factory(build_chain_config(route=route, **models))

    def get_spend(self):
        return self.agent.ledger.get_account("cloud").get_spend(canary=False)

    def send_request(self, request=CHAT_REQUEST, **options):
        result = CallResult()
        try:
            reply = self._call(request, options, result.chunks)
        except StreamBroken:
            return CallResult("broken", "".join(map(get_chunk_text, result.chunks)), chunks=result.chunks)
        except Unavailable as error:
            return CallResult(
                429 if error.rate_limited or error.budget_exceeded else 503,
                message=error.message,
                retry_after=error.retry_after,
            )
        except ProviderRefused as error:
            return CallResult(error.status, model=error.model, message=error.body["error"]["message"])
        except RequestRefused as error:
            return CallResult(400, message=str(error))
        assert reply.degraded == (reply.degraded_from is not None)
        assert not self.streamed or "".join(map(get_chunk_text, result.chunks)) == reply.text
        return CallResult(
            200, reply.text, reply.model, reply.degraded_from, reply.fallback_reason, chunks=result.chunks
        )

    def cancel_call(self, after_output):
        """Cancel a call after the provider receives it or, if `after_output`, after the first chunk."""
        if self.style == "stream" and after_output:
            self.agent.stream(CHAT_REQUEST).close()
        elif self.style.startswith("a"):
            asyncio.run(self._cancel_task(after_output))
        else:
            main_thread_id = threading.get_ident()
            interrupter = threading.Thread(
                target=lambda: (
                    wait_until(lambda: self._provider.requests)
                    and signal.pthread_kill(main_thread_id, signal.SIGUSR1)
                )
            )
            previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
            with suppress(KeyboardInterrupt):
                interrupter.start()
                self.send_request()
            interrupter.join()
            signal.signal(signal.SIGUSR1, previous_handler)

    async def _cancel_task(self, after_output):
        chunks = []
        task = asyncio.create_task(self._call_async(CHAT_REQUEST, {}, chunks))
        await asyncio.to_thread(wait_until, lambda: chunks if after_output else self._provider.requests)
        task.cancel()
        await asyncio.wait([task])

    def _call(self, request, options, chunks):
        if self.style == "complete":
            return self.agent.complete(request, **options)
        if self.style == "stream":
            with self.agent.stream(request, **options) as stream:
                for chunk in stream:
                    chunks.append(chunk)
            return stream.reply
        return asyncio.run(self._call_async(request, options, chunks))

    async def _call_async(self, request, options, chunks):
        if self.style == "acomplete":
            return await self.agent.acomplete(request, **options)
        async with self.agent.astream(request, **options) as stream:
            async for chunk in stream:
                chunks.append(chunk)
        return stream.reply


class GatewayCaller:
    """Calls a gateway process over HTTP, with or without streaming."""

    def __init__(self, style, gateway, provider):
        self.style, self._gateway, self._provider = style, gateway, provider
        self.streamed = style in STREAMING_STYLES

    def load_config(self, route=None, **models):
        name = self._rule_name = next(_provider_name_cycle)
        data = build_chain_config(name, route, **models)
        # /v1/models lists intents, so this route shows when the gateway has loaded the config.
        marker = {"name": "marker", "match": {"intent": name}, "target": next(iter(models))}
        write_json(self._gateway.config_path, data | {"routes": [marker, *data["routes"]]})
        wait_until(lambda: name in self._gateway.list_model_ids())

    def get_spend(self):
        ledger = SpendLedger(self._gateway.cache_directory, self._gateway.config_path.name, "default")
        return ledger.get_account(self._rule_name).get_spend(canary=False)

    def send_request(self, request=CHAT_REQUEST, **options):
        if labels := options.get("labels"):
            options["labels"] = ",".join(map("=".join, labels.items()))
        headers = {f"x-gearplane-{name.replace('_', '-')}": str(value) for name, value in options.items()}
        response = self._gateway.post_chat(request | {"stream": self.streamed}, headers)
        model = response.headers.get("x-gearplane-model")
        if response.status != 200:
            message, retry_after = response.json()["error"]["message"], None
            if response.status in (429, 503):
                assert response.headers["x-should-retry"] == "false"
                retry_after = float(response.headers["retry-after"])
            return CallResult(response.status, model=model, message=message, retry_after=retry_after)
        chunks = []
        if self.streamed:
            *events, last_event = (
                event.removeprefix("data: ") for event in response.data.decode().strip().split("\n\n")
            )
            chunks = [json.loads(event) for event in events]
            text, metadata = "".join(map(get_chunk_text, chunks)), chunks[0]["gearplane"]
            if last_event != "[DONE]":
                assert json.loads(last_event)["error"]["code"] == "stream_broken"
                return CallResult("broken", text, chunks=chunks)
        else:
            text, metadata = (
                response.json()["choices"][0]["message"]["content"] or "",
                response.json()["gearplane"],
            )
        degraded_from, reason = (
            response.headers.get(f"x-gearplane-{name}") for name in ("degraded-from", "fallback-reason")
        )
        assert (metadata["model"], metadata["degraded_from"], metadata["fallback_reason"]) == (
            model,
            degraded_from,
            reason,
        )
        assert response.headers["x-gearplane-degraded"] == ("true" if degraded_from else "false")
        return CallResult(200, text, model, degraded_from, reason, chunks=chunks)

    def cancel_call(self, after_output):
        with open_request(self._gateway, CHAT_REQUEST | {"stream": self.streamed}) as client:
            wait_until(lambda: self._provider.requests)
            if after_output:
                assert client.recv(12) == b"HTTP/1.1 200"


def open_request(gateway, body, **headers):
    """Send a chat request and return the connected socket, without reading the response."""
    content = json.dumps(body).encode()
    headers |= {"host": "localhost", "authorization": f"Bearer {GATEWAY_KEY}", "content-length": len(content)}
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    client = socket.create_connection(("127.0.0.1", gateway.port), timeout=60)
    client.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{header_lines}\r\n".encode() + content)
    return client
