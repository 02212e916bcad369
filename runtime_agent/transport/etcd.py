"""A minimal client for etcd's v3 JSON gateway, used by the agent and the control plane."""

import json
import os
import random
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError, ProtocolError, ReadTimeoutError

from runtime_agent.errors import GearplaneError

REQUEST_TIMEOUT_S = 2.0
# An unresponsive server sends nothing, so a watch that is idle for this long is verified with a read.
WATCH_IDLE_TIMEOUT_S = 5.0
# Each login makes etcd compute a password hash, and a whole fleet may log in concurrently.
_LOGIN_TIMEOUT_S = 10.0
_CLIENT_PORT = 2379

_HEADERS = {
    "Content-Type": "application/json",
    # Without this header, an etcd that verifies client certificates treats its gateway's certificate as the
    # caller's.
    "Accept": "application/json",
    # Without this header, a member that has lost quorum hangs instead of returning an error.
    "Grpc-Metadata-hasleader": "true",
}
_LOGIN_REQUIRED_ERROR = "user name is empty"
_AUTH_DISABLED_ERROR = "authentication is not enabled"
_STALE_TOKEN_ERRORS = ("invalid auth token", "revision of auth store is old", _AUTH_DISABLED_ERROR)


class EtcdError(GearplaneError):
    """etcd is unreachable, or rejected the request."""


class WatchCancelledError(EtcdError):
    """etcd cancelled a watch, after a compaction or because of a stale token. Read again to recover."""


class EtcdEntry(NamedTuple):
    """A key's state at the store's `revision`. For a missing key, `value` is None and `mod_revision` is 0."""

    value: bytes | None
    mod_revision: int
    revision: int


@dataclass(frozen=True)
class EtcdSettings:
    """The endpoints, credentials and TLS files of an etcd connection."""

    endpoints: tuple[str, ...]
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    @classmethod
    def from_env(cls, endpoints: str, env: Mapping[str, str]) -> EtcdSettings:
        """Parse comma-separated `endpoints`, and read the GEARPLANE_ETCD_* variables from `env`.

        Raises `EtcdError` if `endpoints` is empty or invalid. The message omits it, because it may contain a
        password.
        """

        def get_variable(name: str) -> str | None:
            return env.get(f"GEARPLANE_ETCD_{name}", "").strip() or None

        scheme = "https" if get_variable("CA_FILE") or get_variable("CERT_FILE") else "http"
        urls = tuple(
            _normalize_endpoint(part.strip(), scheme) for part in endpoints.split(",") if part.strip()
        )
        if not urls:
            raise EtcdError("no etcd endpoint was given")
        password = env.get("GEARPLANE_ETCD_PASSWORD") or None  # stripped at login
        tls_files = map(get_variable, ("CA_FILE", "CERT_FILE", "KEY_FILE"))
        return cls(urls, get_variable("USER"), password, *tls_files)

    def replace_credentials(self, user: str | None, password: str | None) -> EtcdSettings:
        """Return a copy with `user` and `password`."""
        return replace(self, user=user, password=password)

    def describe_unreadable_files(self) -> Iterator[str]:
        """Yield a message for each unreadable TLS file. The TLS library's error does not name the file."""
        for kind, path in (("CA", self.ca_file), ("CERT", self.cert_file), ("KEY", self.key_file)):
            if path and not os.access(path, os.R_OK):
                yield f"GEARPLANE_ETCD_{kind}_FILE names {path}, which cannot be read"


def _normalize_endpoint(address: str, default_scheme: str) -> str:
    try:
        url = urllib3.util.parse_url(address if "://" in address else f"{default_scheme}://{address}")
    except LocationParseError:
        url = urllib3.util.Url()
    if url.auth:
        raise EtcdError(
            "put etcd's credentials in GEARPLANE_ETCD_USER and GEARPLANE_ETCD_PASSWORD, not the URL"
        )
    if url.scheme not in ("http", "https") or not url.host:
        raise EtcdError("an etcd endpoint must have the form http://host:2379 or https://host:2379")
    if "://" not in address and url.port is None:
        url = url._replace(port=_CLIENT_PORT)
    return url.url.rstrip("/")


class EtcdClient:
    """A thread-safe etcd client. After a fork, create a new client; do not use or close the inherited one."""

    def __init__(self, settings: EtcdSettings) -> None:
        self._settings = settings
        self._endpoint = random.SystemRandom().choice(settings.endpoints)
        self._token: str | None = None
        self._has_timed_out = False
        self._watch_response: urllib3.BaseHTTPResponse | None = None
        self._pool = urllib3.PoolManager(
            maxsize=4,
            retries=False,
            ca_certs=settings.ca_file,
            cert_file=settings.cert_file,
            key_file=settings.key_file,
        )

    def get_entry(self, key: str, *, with_value: bool = True) -> EtcdEntry:
        """Read `key`. If `with_value` is false, an existing key's value is returned as empty."""
        reply = self.call_method("kv/range", {"key": encode_base64(key), "keys_only": not with_value})
        revision = int(reply["header"]["revision"])
        return _parse_entry(reply["kvs"][0], revision) if reply.get("kvs") else EtcdEntry(None, 0, revision)

    def list_keys(self, prefix: str) -> dict[str, int]:
        """Return the keys that start with `prefix`, with the mod revision of each."""
        reply = self.call_method("kv/range", {**build_prefix_range(prefix), "keys_only": True})
        return {
            b64decode(pair["key"]).decode(errors="replace"): int(pair["mod_revision"])
            for pair in reply.get("kvs", ())
        }

    def compare_and_swap(self, key: str, value: bytes, mod_revision: int) -> int | None:
        """Write `key` if its revision equals `mod_revision`. Return the new revision, or None on conflict."""
        comparison = {
            "key": encode_base64(key),
            "target": "MOD",
            "result": "EQUAL",
            "mod_revision": mod_revision,
        }
        put = {"request_put": {"key": encode_base64(key), "value": encode_base64(value)}}
        reply = self.call_method("kv/txn", {"compare": [comparison], "success": [put]})
        return int(reply["header"]["revision"]) if reply.get("succeeded") else None

    def watch_key(
        self, key: str, after_revision: int, on_open: Callable[[], None] = lambda: None, min_idle_s: float = 0
    ) -> Iterator[EtcdEntry]:
        """Yield changes to `key` after `after_revision`, until it is idle for `WATCH_IDLE_TIMEOUT_S`.

        `min_idle_s` can extend that time. Calls `on_open` when etcd confirms the watch. Raises `EtcdError` if
        the watch fails or is closed.
        """
        endpoint = self._endpoint
        create = {"create_request": {"key": encode_base64(key), "start_revision": after_revision + 1}}
        try:
            self._watch_response = response = self._post_json(
                endpoint, "watch", create, self._token, min_idle_s
            )
            try:
                for result in (_parse_watch_result(line) for line in response if line.strip()):
                    if result.get("created"):
                        on_open()
                    if result.get("events"):
                        yield _parse_event(result["events"][-1])
            finally:
                self._watch_response = None
                response.close()
                response.release_conn()
        except ReadTimeoutError:
            return
        except (HTTPError, OSError) as error:
            raise EtcdError(f"{endpoint}: {_describe_error(error)}") from None
        raise EtcdError(f"{endpoint} closed the watch")

    def call_method(self, method: str, body: dict[str, Any]) -> Any:
        """Call an API `method`, trying each endpoint once, starting with the last one that responded.

        Raises `EtcdError` with each endpoint's failure if none succeeds.
        """
        endpoints = self._settings.endpoints
        start = endpoints.index(self._endpoint)
        failures = []
        for endpoint in endpoints[start:] + endpoints[:start]:
            try:
                reply = self._call_with_auth(endpoint, method, body)
            except (HTTPError, OSError, EtcdError) as error:
                failures.append(f"{endpoint}: {_describe_error(error)}")
            else:
                self._endpoint, self._has_timed_out = endpoint, False
                return reply
        raise EtcdError("; ".join([*failures, *self._settings.describe_unreadable_files()]))

    def interrupt_watch(self) -> None:
        """Terminate a watch that another thread is blocked on."""
        with suppress(OSError, ValueError, RuntimeError):  # the watch may already have ended
            if isinstance(response := self._watch_response, urllib3.HTTPResponse):
                response.shutdown()

    def close(self) -> None:
        """Close the pooled connections."""
        self._pool.clear()

    def _call_with_auth(self, endpoint: str, method: str, body: dict[str, Any]) -> Any:
        if token := self._token:
            try:
                return self._send_request(endpoint, method, body, token)
            except ReadTimeoutError:
                # After a restore, etcd blocks indefinitely on a token issued at a later log index than the
                # snapshot's. With several endpoints, a first timeout more likely means an unresponsive
                # member, so try the next endpoint before replacing the token.
                if not self._has_timed_out and len(self._settings.endpoints) > 1:
                    self._has_timed_out = True
                    raise
            except EtcdError as error:
                if not any(fragment in str(error) for fragment in _STALE_TOKEN_ERRORS):
                    raise
        # A request without a token distinguishes an unresponsive etcd, whose tokens remain valid, from one
        # that requires a new login.
        try:
            reply = self._send_request(endpoint, method, body, None)
        except EtcdError as error:
            if _LOGIN_REQUIRED_ERROR not in str(error):
                raise
            self._token = token = self._fetch_token(endpoint)
            return self._send_request(endpoint, method, body, token)
        self._token = None
        return reply

    def _fetch_token(self, endpoint: str) -> str:
        if self._settings.user is None:
            raise EtcdError("it needs credentials; set GEARPLANE_ETCD_USER and GEARPLANE_ETCD_PASSWORD")
        password = self._settings.password or ""
        try:
            # A password from a secret file ends with a newline.
            return self._authenticate_user(endpoint, password.strip())
        except EtcdError:
            if password == password.strip():
                raise
            return self._authenticate_user(endpoint, password)  # the user may have been created with it

    def _authenticate_user(self, endpoint: str, password: str) -> str:
        credentials = {"name": self._settings.user, "password": password}
        return str(self._send_request(endpoint, "auth/authenticate", credentials, None)["token"])

    def _send_request(self, endpoint: str, method: str, body: dict[str, Any], token: str | None) -> Any:
        try:
            response = self._post_json(endpoint, method, body, token)
        except ProtocolError:  # etcd or an intermediary closed the keep-alive connection
            response = self._post_json(endpoint, method, body, token)
        return _decode_response(response.data)

    def _post_json(
        self, endpoint: str, method: str, body: dict[str, Any], token: str | None, min_timeout_s: float = 0
    ) -> urllib3.BaseHTTPResponse:
        read_timeout_s = {"watch": WATCH_IDLE_TIMEOUT_S, "auth/authenticate": _LOGIN_TIMEOUT_S}.get(
            method, REQUEST_TIMEOUT_S
        )
        return self._pool.urlopen(
            "POST",
            f"{endpoint}/v3/{method}",
            body=json.dumps(body),
            headers=_HEADERS | {"Authorization": token} if token else _HEADERS,
            timeout=urllib3.Timeout(connect=REQUEST_TIMEOUT_S, read=max(read_timeout_s, min_timeout_s)),
            preload_content=method != "watch",
            redirect=False,
        )


def encode_base64(data: str | bytes) -> str:
    """Encode a key or value as base64, as the JSON gateway requires."""
    return b64encode(data.encode() if isinstance(data, str) else data).decode()


def build_prefix_range(prefix: str) -> dict[str, str]:
    """Return the `key` and `range_end` fields that select all keys with `prefix`."""
    return {"key": encode_base64(prefix), "range_end": encode_base64(prefix[:-1] + chr(ord(prefix[-1]) + 1))}


def _decode_response(message: bytes) -> Any:
    try:
        reply = json.loads(message)
    except ValueError:
        reply = None
    if isinstance(reply, dict) and ("header" in reply or "result" in reply):
        return reply
    if message.startswith(b"CommonName"):
        raise EtcdError("with authentication on, it refuses a client certificate that has a CN")
    # The error format differs between etcd versions, and between unary and streaming calls.
    error = reply.get("error", reply) if isinstance(reply, dict) else None
    reason = error.get("message") if isinstance(error, dict) else error
    raise EtcdError(reason or "the response is not from etcd's v3 JSON gateway")


def _parse_watch_result(line: bytes) -> Any:
    result = _decode_response(line)["result"]
    # A watch with a stale token is both `created` and `canceled`.
    if result.get("canceled"):
        raise WatchCancelledError(result.get("cancel_reason") or "the watch's revision was compacted")
    return result


def _parse_event(event: Any) -> EtcdEntry:
    revision = int(event["kv"]["mod_revision"])
    return (
        EtcdEntry(None, 0, revision) if event.get("type") == "DELETE" else _parse_entry(event["kv"], revision)
    )


def _parse_entry(pair: dict[str, str], revision: int) -> EtcdEntry:
    return EtcdEntry(b64decode(pair.get("value", "")), int(pair["mod_revision"]), revision)


def _describe_error(error: Exception) -> str:
    if isinstance(error, ReadTimeoutError):
        return "the request timed out"
    if isinstance(error, ProtocolError):
        return "the connection was lost"
    return str(error.__cause__ or error)
