"""Finds the caller of a request from its key."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from runtime_agent.gateway.http import HttpRequest
from runtime_agent.protocol.keys import SECRET_PREFIX, Caller, IssuedKey, KeySet, hash_key_secret
from runtime_agent.relay.exchange import HttpError

_KEY_HEADERS = ("authorization", "x-api-key", "api-key")


class _KeyIndex(NamedTuple):
    key_set: KeySet
    keys_by_hash: dict[str, IssuedKey]
    callers: dict[str, tuple[Caller, str]]  # filled on first use, by name, with each one's sealing key


class Authenticator:
    """Accepts `static_keys`, and the keys that the control plane issued once it has received them.

    Secrets are looked up by hash, so the time taken reveals nothing about them.
    """

    def __init__(self, static_keys: Iterable[str]) -> None:
        self._static_hashes = {hash_key_secret(key) for key in static_keys}
        self._index = _KeyIndex(KeySet("", [], {}), {}, {})

    def set_issued_keys(self, key_set: KeySet) -> None:
        """Replace the issued keys, by swapping one reference."""
        keys_by_hash = {digest: key for key in key_set.keys for digest in (key.hash, *key.old_hashes)}
        self._index = _KeyIndex(key_set, keys_by_hash, {})

    def authenticate_request(self, request: HttpRequest) -> str:
        """Set `request.caller`, and return the text that seals the caller's stored-state ids.

        A client may send several headers, of which one must hold a valid key. Raises `HttpError` otherwise.
        """
        index, refusal = self._index, None
        for name in _KEY_HEADERS:
            if not (secret := _read_secret(request.headers, name)):
                continue
            digest = hash_key_secret(secret)
            if key := index.keys_by_hash.get(digest):
                request.caller, sealing_key = index.callers.get(key.entry.name) or _add_caller(index, key)
                if (refusal := _find_refusal(key, digest, time.time())) is None:
                    request.key_hash = digest
                    return sealing_key
            elif digest in self._static_hashes:
                request.caller = None
                return secret
            elif secret.startswith(SECRET_PREFIX) and not index.key_set.state_secret:
                refusal = _build_error(
                    "invalid_api_key", "this gateway has received no issued keys from a control plane"
                )
        raise refusal or _build_error(
            "invalid_api_key",
            "send one of the gateway's keys, as `Authorization: Bearer <key>`, `x-api-key` or `api-key`",
        )

    def find_revocation(self, request: HttpRequest) -> HttpError | None:
        """Return the error for a running request whose secret was revoked, or rotated with no overlap."""
        key = self._index.keys_by_hash.get(request.key_hash)
        # At the time 0, no expiry has passed and no overlap has ended, so neither interrupts a request.
        return _find_refusal(key, request.key_hash, 0.0) if key else None


def _read_secret(headers: Any, name: str) -> str:
    value: str = headers.get(name) or ""
    if name == "authorization":
        scheme, _, value = value.partition(" ")
        if scheme.lower() != "bearer":
            return ""
    return value.strip()


def _add_caller(index: _KeyIndex, key: IssuedKey) -> tuple[Caller, str]:
    entry, key_set = key.entry, index.key_set
    caller = Caller(entry, key_set.team_budgets.get(entry.team or "", {}))
    return index.callers.setdefault(entry.name, (caller, f"{key_set.state_secret}:{entry.name}"))


def _find_refusal(key: IssuedKey, digest: str, now: float) -> HttpError | None:
    """Return the error for the secret with `digest` at the timestamp `now`, or None if it is valid."""
    if key.revoked_at is not None:
        return _build_error("key_revoked", f"the key {key.entry.name} was revoked")
    if key.expires_at is not None and key.expires_at <= now:
        expiry = datetime.fromtimestamp(key.expires_at, UTC)
        return _build_error("key_expired", f"the key {key.entry.name} expired at {expiry:%Y-%m-%d %H:%M} UTC")
    if digest != key.hash and key.old_hashes[digest] <= now:
        return _build_error("key_rotated", f"the key {key.entry.name} was rotated; send its new secret")
    return None


def _build_error(code: str, message: str) -> HttpError:
    return HttpError(401, code, message, [("www-authenticate", "Bearer")])
