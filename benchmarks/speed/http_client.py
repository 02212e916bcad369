"""A minimal HTTP/1.1 client, so that the load generator and the upstream fit on one core."""

import asyncio
import json
import re
from typing import NamedTuple

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")


class Response(NamedTuple):
    status: int
    head: bytes  # in lower case
    body: bytes
    read_count: int


def encode_request(path, headers, body, method="POST"):
    """Serialize a request with the JSON `body`, or with no body if it is `None`."""
    content = b"" if body is None else json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()
    headers = {"Host": "127.0.0.1", "Content-Type": "application/json", **headers}
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, f"Content-Length: {len(content)}\r\n\r\n"]).encode() + content


async def open_connection(port):
    return (await asyncio.get_running_loop().create_connection(Connection, "127.0.0.1", port))[1]


class Connection(asyncio.Protocol):
    """A persistent connection with at most one request in flight."""

    def connection_made(self, transport):
        self._transport, self._response = transport, None

    def send_request(self, request):
        """Send the bytes of `request`, and return a future of its `Response`."""
        self._received, self._head, self._read_count = bytearray(), None, 0
        self._response = asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return self._response

    def close(self):
        self._transport.close()

    def data_received(self, data):
        self._received += data
        self._read_count += 1
        if self._head is None:
            if (head_end := self._received.find(b"\r\n\r\n")) < 0:
                return
            self._head = bytes(self._received[:head_end]).lower()
            del self._received[: head_end + 4]
            length = _CONTENT_LENGTH.search(self._head)
            self._length = int(length[1]) if length else None
        if self._length is None:
            if self._received.endswith(b"\r\n0\r\n\r\n"):
                # No upstream event has a carriage return, so every second line is a chunk's data.
                self._finish_response(b"".join(self._received.split(b"\r\n")[1::2]))
        elif len(self._received) >= self._length:
            self._finish_response(bytes(self._received))

    def connection_lost(self, error):
        if self._response and not self._response.done():
            message = f"the connection closed after {self._head!r} and {bytes(self._received[-300:])!r}"
            self._response.set_exception(ConnectionError(message))

    def _finish_response(self, body):
        if not self._response.done():
            self._response.set_result(Response(int(self._head[9:12]), self._head, body, self._read_count))
