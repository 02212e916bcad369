"""What the driver needs from a transport.

The driver is written once, as a coroutine. A blocking transport's coroutines never suspend, so
`run_blocking` runs all of it in one step, with no event loop.
"""

import re
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol

import msgspec

# Receives a part of a body, which is empty at its end. Returns the timeout for the next one, or None to stop.
type BodyConsumer = Callable[[bytes], float | None]


class HttpAddress(msgspec.Struct, frozen=True):
    """Where a request goes, and with which credentials."""

    base_url: str = ""
    query: str = ""
    headers: tuple[str, ...] = ()
    proxy: str = ""
    ca_file: str | None = None
    proxy_certificates: bytes | None = None  # the authorities that an https:// proxy is verified with, as PEM
    aws_signing: tuple[str, str] | None = None  # libcurl's SigV4 scope, and "key id:secret"

    def __repr__(self) -> str:
        return "HttpAddress(...)"  # the headers and the query hold credentials


class OutboundRequest(msgspec.Struct):
    """The bytes of one attempt."""

    path: str
    content: bytes
    streamed: bool
    attempt_number: int
    needs_new_connection: bool = False
    headers: tuple[str, ...] = ()
    method: str = "POST"


class Exchange(Protocol):
    """One request and its response. A read raises `AttemptFault` on a timeout or a broken connection."""

    __slots__ = ()

    @property
    def status(self) -> int:
        """The HTTP status, valid after the first read."""

    @property
    def headers(self) -> Mapping[str, str]:
        """The response headers, by lower-case name."""

    def find_headers(self, pattern: re.Pattern[bytes]) -> Mapping[str, str]:
        """Return at least the headers that `pattern` matches, at a lower cost than `headers`."""

    async def read(self, timeout_s: float) -> bytes:
        """Return the next part of the body, or empty bytes at its end."""

    async def feed_consumer(self, consume: BodyConsumer, timeout_s: float | None) -> None:
        """Pass each part of the body to `consume`, until it returns None. It must not use this exchange."""
        while timeout_s is not None:
            timeout_s = consume(await self.read(timeout_s))

    async def read_all(self, timeout_s: float) -> bytes:
        """Return the whole body of a request that is not streamed."""

    def close(self) -> None:
        """Cancel the request, if it is still running."""


class Transport(Protocol):
    """Sends requests, either blocking or on the running event loop."""

    is_async: bool

    def send(self, address: HttpAddress, request: OutboundRequest) -> Exchange:
        """Start a request."""

    async def sleep(self, seconds: float) -> None:
        """Wait for `seconds`."""


def compile_header_pattern(*name_patterns: str) -> re.Pattern[bytes]:
    """Return the argument of `Exchange.find_headers` for the names that match one of `name_patterns`."""
    return re.compile(rf"\n((?i:{'|'.join(name_patterns)})):[ \t]*([!-~]+)".encode())


def run_blocking[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that never suspends, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise RuntimeError("a coroutine of the blocking transport suspended")
