"""A libcurl handle, and the parts of an exchange that the blocking and async transports share."""

import re
from collections.abc import Callable

import certifi
import pycurl

from runtime_agent.errors import AttemptFault
from runtime_agent.transport.file_limit import detect_file_shortage
from runtime_agent.transport.interfaces import Exchange, HttpAddress, OutboundRequest

CONNECT_TIMEOUT_MS = 5000
MAX_REPLY_BYTES = 256 * 1024 * 1024
# An open stream holds its upload buffer.
_SMALL_UPLOAD_BYTES = 16 * 1024
_LARGE_UPLOAD_BYTES = 64 * 1024
_DEFAULT_CA_FILE = certifi.where()


class CurlHandle:
    """A libcurl handle with its buffers. Options are set only when they change, which saves CPU time."""

    def __init__(self) -> None:
        self.body_parts: list[bytes] = []
        self.header_lines: list[bytes] = []
        self._options_key: object = None
        self._has_large_body = False
        self._proxy_url = ""
        self._is_signing = False
        self._sends: list[None] = []
        self.curl = pycurl.Curl()
        self._set_fixed_options()

    def _set_fixed_options(self) -> None:
        curl, sends = self.curl, self._sends

        def limit_sends(*_: object) -> int:
            """Stop libcurl from silently resending, up to five times, when a reused connection closes."""
            sends.append(None)
            return pycurl.PREREQFUNC_OK if len(sends) == 1 else pycurl.PREREQFUNC_ABORT

        curl.setopt(pycurl.NOSIGNAL, 1)
        # With one request per connection, a cancellation closes it and a slow reader delays no other request.
        curl.setopt(pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_1_1)
        curl.setopt(pycurl.CONNECTTIMEOUT_MS, CONNECT_TIMEOUT_MS)
        curl.setopt(pycurl.MAXFILESIZE_LARGE, MAX_REPLY_BYTES)
        curl.setopt(pycurl.TCP_KEEPALIVE, 1)
        curl.setopt(pycurl.NOPROXY, "")  # `HttpAddress.proxy` already accounts for NO_PROXY
        curl.setopt(pycurl.USERAGENT, "gearplane")
        curl.setopt(pycurl.PREREQFUNCTION, limit_sends)
        # This decodes a compressed reply. The header itself is removed below.
        curl.setopt(pycurl.ACCEPT_ENCODING, "")
        curl.setopt(pycurl.HEADERFUNCTION, self.header_lines.append)

    def prepare_request(
        self, address: HttpAddress, request: OutboundRequest, on_data: Callable[[bytes], int | None]
    ) -> None:
        """Configure the handle to send `request`, and to pass each part of the response to `on_data`."""
        curl, attempt_number = self.curl, request.attempt_number
        is_small = len(request.content) < _SMALL_UPLOAD_BYTES
        if (
            options_key := (
                address,
                request.path,
                attempt_number,
                is_small,
                request.needs_new_connection,
                request.headers,
                request.method,
            )
        ) != self._options_key:
            if self._is_signing and not address.aws_signing:  # pycurl cannot unset AWS_SIGV4
                curl.reset()
                self._set_fixed_options()
            self._is_signing = bool(address.aws_signing)
            headers = [
                "Content-Type: application/json",
                "Expect:",
                "Accept-Encoding:",
                f"X-Gearplane-Attempt: {attempt_number}",
            ]
            query = address.query.replace("?", "&") if "?" in request.path else address.query
            curl.setopt(pycurl.CURLU, _parse_url(address.base_url + request.path + query))
            curl.setopt(pycurl.HTTPHEADER, [*headers, *address.headers, *request.headers])
            curl.setopt(pycurl.PROXY, address.proxy)
            if address.proxy_certificates:
                curl.setopt(pycurl.PROXY_CAINFO_BLOB, address.proxy_certificates)
            curl.setopt(pycurl.CAINFO, address.ca_file or _DEFAULT_CA_FILE)
            curl.setopt(pycurl.UPLOAD_BUFFERSIZE, _SMALL_UPLOAD_BYTES if is_small else _LARGE_UPLOAD_BYTES)
            curl.setopt(pycurl.FRESH_CONNECT, request.needs_new_connection)
            curl.setopt(pycurl.CUSTOMREQUEST, request.method)
            if address.aws_signing:
                curl.setopt(pycurl.AWS_SIGV4, address.aws_signing[0])
                curl.setopt(pycurl.USERPWD, address.aws_signing[1])
            self._options_key, self._proxy_url = options_key, address.proxy
        self.header_lines.clear()
        self._sends.clear()
        self._has_large_body = not is_small
        curl.setopt(pycurl.WRITEFUNCTION, on_data)
        curl.setopt(pycurl.POSTFIELDS, request.content)

    def clear_buffers(self) -> None:
        """Free the bodies of the last exchange, before the handle goes back to its pool."""
        self.body_parts.clear()
        if self._has_large_body:
            self.curl.setopt(pycurl.POSTFIELDS, b"")

    def build_fault(self, message: str) -> AttemptFault:
        """Return the fault of a transfer that libcurl ended with the error `message`."""
        if len(self._sends) > 1:
            fault = AttemptFault("connection", "connection (a reused connection closed with no response)")
            fault.is_stale_connection = True
            return fault
        if self._proxy_url:
            # libcurl quotes a malformed proxy URL, with its credentials.
            proxy_host = self._proxy_url.rpartition("@")[2]
            message = f"through the proxy {proxy_host}: {message.replace(self._proxy_url, proxy_host)}"
        shortage = None if self._sends else detect_file_shortage()
        return shortage or AttemptFault("connection", f"connection ({message})")


def _parse_url(url: str) -> pycurl.CurlUrl:
    try:
        return pycurl.CurlUrl(url)
    except pycurl.error as error:
        raise AttemptFault("connection", f"connection ({error.args[-1]})") from None


class CurlExchange(Exchange):
    """The base of an `Exchange` on a `CurlHandle`."""

    __slots__ = ("_error", "_handle", "_is_closed", "_is_done")

    _handle: CurlHandle
    _is_done: bool
    _is_closed: bool
    _error: AttemptFault | None

    @property
    def status(self) -> int:
        """The HTTP status."""
        return self._handle.curl.getinfo(pycurl.RESPONSE_CODE)  # type: ignore[no-any-return]

    @property
    def headers(self) -> dict[str, str]:
        """The response headers, by lower-case name."""
        fields = (line.decode("latin-1").partition(":") for line in self._handle.header_lines)
        return {name.lower(): value.strip() for name, _, value in fields}

    def find_headers(self, pattern: re.Pattern[bytes]) -> dict[str, str]:
        """Return the response headers that `pattern` matches, by lower-case name."""
        matches = pattern.findall(b"".join(self._handle.header_lines))
        return {name.decode().lower(): value.decode() for name, value in matches}

    def _drain_body(self, needs_whole_body: bool) -> bytes:
        if self._is_closed:  # by another task, and the handle may be serving another request by now
            raise AttemptFault("cancelled")
        body_parts = self._handle.body_parts
        if needs_whole_body or not body_parts:
            if self._error is not None:
                fault, self._error = (
                    self._error,
                    AttemptFault("connection"),
                )  # a raised one would form a cycle
                raise fault
            if not self._is_done:
                raise AttemptFault("timeout")
        content = b"".join(body_parts)
        body_parts.clear()
        return content
