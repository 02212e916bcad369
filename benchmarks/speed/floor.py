"""The floor for a gateway in Python: a relay on uvloop protocols and httptools, with no task for a request.

It has no rules, keys, limits, timeouts or metrics. It replaces `model`, and decodes each reply and chunk.
"""

import asyncio
import gc
import os
import ssl
import sys
from urllib.parse import urlsplit

import httptools
import msgspec
import uvloop


class _Reply(msgspec.Struct):
    usage: dict | None = None
    choices: list | None = None
    delta: dict | None = None


_decode_request = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_reply = msgspec.json.Decoder(_Reply).decode
_MODEL = msgspec.Raw(b'"small"')
_REQUEST_HEAD = b"POST %b HTTP/1.1\r\nhost: upstream\r\ncontent-length: %d\r\n\r\n"
_RESPONSE = b"HTTP/1.1 %d OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


class _Relay:
    def __init__(self, upstream_url):
        self._upstream, self._tasks = urlsplit(upstream_url), set()
        self._tls_context = ssl.create_default_context() if self._upstream.scheme == "https" else None
        self.idle_connections = []

    def forward_request(self, *request):
        if self.idle_connections:
            self.idle_connections.pop().send_request(*request)
        else:
            task = asyncio.create_task(self._connect_and_forward(request))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _connect_and_forward(self, request):
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: _UpstreamProtocol(self),
            self._upstream.hostname,
            self._upstream.port,
            ssl=self._tls_context,
        )
        connection.send_request(*request)


class _CallerProtocol(asyncio.Protocol):
    def __init__(self, relay):
        self._relay, self._parts = relay, []
        self.on_body = self._parts.append
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_url(self, url):
        self._path = url

    def on_message_complete(self):
        fields = _decode_request(b"".join(self._parts))
        self._parts.clear()
        fields["model"] = _MODEL
        self._relay.forward_request(
            self._transport, self._path, msgspec.json.encode(fields), "stream" in fields
        )


class _UpstreamProtocol(asyncio.Protocol):
    def __init__(self, relay):
        self._relay, self._parser = relay, httptools.HttpResponseParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def send_request(self, caller, path, body, streamed):
        self._caller, self._streamed, self._unparsed = caller, streamed, b""
        self._output = [_STREAM_HEAD] if streamed else []
        self._transport.writelines((_REQUEST_HEAD % (path, len(body)), body))

    def data_received(self, data):
        self._parser.feed_data(data)
        self._caller.writelines(self._output)
        self._output.clear()

    def on_body(self, data):
        if not self._streamed:
            self._unparsed += data
            return
        *events, self._unparsed = (self._unparsed + data).split(b"\n\n")
        for event in events:
            if (start := event.find(b"{")) >= 0:
                _decode_reply(event[start:])
        self._output.append(b"%x\r\n%b\r\n" % (len(data), data))

    def on_message_complete(self):
        if self._streamed:
            self._output.append(b"0\r\n\r\n")
        else:
            _decode_reply(body := self._unparsed)
            self._output.append(_RESPONSE % (self._parser.get_status_code(), len(body), body))
        self._relay.idle_connections.append(self)


async def _run_server(port, upstream_url):
    relay, loop = _Relay(upstream_url), asyncio.get_running_loop()
    server = await loop.create_server(lambda: _CallerProtocol(relay), "127.0.0.1", int(port), backlog=4096)
    gc.freeze()
    await server.serve_forever()


if __name__ == "__main__":
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # as the gateway does
    uvloop.run(_run_server(*sys.argv[1:]))
