"""A minimal-overhead provider of the three formats, which reads each complete request.

It answers at once, and sends a stream in one write, unless the prompt has one of these directives:

- `inputs.Pace.directive` sets the delay and the chunks.
- `@fail(KIND,MODEL)` makes the models whose name starts with MODEL fail after that delay. KIND is an HTTP
  status, `reset` to close the connection with no reply, or `cut` to close it after a stream's last chunk.
"""

import argparse
import asyncio
import gc
import re
import ssl
from functools import cache

import uvloop

from benchmarks.speed import replies
from benchmarks.speed.inputs import CHUNK_COUNT, PATHS

_FORMAT_NAMES = {path.encode(): name for name, path in PATHS.items()} | {b"/v1/embeddings": "embeddings"}
_PATH = re.compile(rb"\w+ ([^ ?]+)")
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_STREAM_FLAG = re.compile(rb'"stream": ?true')
_DIRECTIVES = re.compile(rb"@pace\((\d+),(\d+),(\d+)\) (?:@fail\((\w+),(\w*)\))?")
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def _build_response(content, content_type=b"application/json", status=b"200"):
    head = b"HTTP/1.1 %b OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n"
    return head % (status, content_type, len(content)) + content


@cache
def _build_whole_response(format_name, streamed):
    if not streamed:
        return _build_response(replies.build_body(format_name))
    events = replies.build_stream_events(format_name, CHUNK_COUNT)
    return _build_response(events.opening + events.chunk * CHUNK_COUNT + events.closing, b"text/event-stream")


@cache
def _build_stream_writes(format_name, chunk_count):
    opening, chunk, closing = map(_frame_chunk, replies.build_stream_events(format_name, chunk_count))
    return (_STREAM_HEAD + opening + chunk, *[chunk] * (chunk_count - 1), closing + _frame_chunk(b""))


def _frame_chunk(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


class _UpstreamProtocol(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._received = transport, bytearray()
        self._call_later = asyncio.get_running_loop().call_later

    def data_received(self, data):
        received = self._received
        received += data
        if (head_end := received.find(b"\r\n\r\n")) < 0:
            return
        length = _CONTENT_LENGTH.search(received, 0, head_end)
        if len(received) >= head_end + 4 + (int(length[1]) if length else 0):
            self._received = bytearray()
            self._send_response(received)

    def _send_response(self, request):
        # Any other path is a peer's health check.
        format_name = _FORMAT_NAMES.get(bytes(_PATH.match(request)[1]), "chat")
        if not (directives := _DIRECTIVES.search(request)):
            self._transport.write(_build_whole_response(format_name, bool(_STREAM_FLAG.search(request))))
            return
        delay_ms, chunk_count, interval_ms = map(int, directives.group(1, 2, 3))
        if chunk_count:
            writes = _build_stream_writes(format_name, chunk_count)
        else:
            writes = (_build_whole_response(format_name, False),)
        if (failure := directives[4]) and b'"model":"%b' % directives[5] in request:
            if failure.isdigit():
                writes = (_build_response(b'{"error":{"message":"a scripted failure"}}', status=failure),)
            else:
                writes = (*writes[:-1], None) if failure == b"cut" else (None,)
        self._call_later(delay_ms / 1000, self._write_next, writes, 0, interval_ms / 1000)

    def _write_next(self, writes, index, interval_s):
        """Send `writes[index]` and schedule the next one. `None` closes the connection."""
        if writes[index] is None or self._transport.is_closing():
            self._transport.close()
            return
        self._transport.write(writes[index])
        if index + 1 < len(writes):
            self._call_later(interval_s, self._write_next, writes, index + 1, interval_s)


async def _run_servers(ports, certificate):
    context, loop = None, asyncio.get_running_loop()
    if certificate:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate)
    servers = [
        await loop.create_server(_UpstreamProtocol, "127.0.0.1", port, backlog=4096, ssl=context)
        for port in ports
    ]
    gc.freeze()
    await asyncio.gather(*(server.serve_forever() for server in servers))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("ports", type=int, nargs="+")
    parser.add_argument("--certificate", help="Serve TLS with the key and the certificate in this file.")
    uvloop.run(_run_servers(**vars(parser.parse_args())))
