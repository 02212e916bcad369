"""The gateway keys of a namespace, as a document of their own: a rollback must not revive a revoked key."""

import zlib
from hashlib import sha256
from typing import Annotated, Literal

import msgspec

from runtime_agent.errors import ConfigError, Problem
from runtime_agent.protocol.documents import KEYS_DOCUMENT
from runtime_agent.protocol.release import KEY_PREFIX, MAX_SEQUENCE

type BudgetPeriod = Literal["day", "month"]  # in UTC

BUDGET_PERIODS: tuple[BudgetPeriod, ...] = ("day", "month")
SECRET_PREFIX = "gpk_"
TEAM_LABEL = "team"
_FORMAT = 1
_MAX_CONTENT_BYTES = 512 * 2**20


class KeyEntry(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a gateway knows of one key. `name` is never reused in its namespace, and survives a rotation."""

    name: str
    team: str | None = None
    labels: dict[str, str] = {}
    rpm: int | None = None
    tpm: int | None = None
    budgets: dict[BudgetPeriod, float] = {}
    intents: tuple[str, ...] = ()  # empty allows every intent


class Caller(msgspec.Struct, frozen=True, gc=False):
    """The holder of a gateway key. No header can change these facts."""

    key: KeyEntry
    team_budgets: dict[BudgetPeriod, float] = {}


class IssuedKey(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A key, with the hashes of its secrets. Times are Unix timestamps."""

    entry: KeyEntry
    hash: str
    old_hashes: dict[str, float] = {}  # when each secret that a rotation replaced stops working
    expires_at: float | None = None
    revoked_at: float | None = None


class KeySet(msgspec.Struct, frozen=True):
    """The content of the document. Stored-state ids are sealed with `state_secret` and a key's name."""

    state_secret: str
    keys: list[IssuedKey]
    team_budgets: dict[str, dict[BudgetPeriod, float]]


class _Envelope(msgspec.Struct, omit_defaults=True):
    format: int
    namespace: str
    sequence: Annotated[int, msgspec.Meta(ge=1, le=MAX_SEQUENCE)]
    data: bytes | None = None  # a KeySet as JSON, compressed with zlib


def hash_key_secret(secret: str) -> str:
    """Return 128 bits of the SHA-256 digest of `secret`, which is too random to need a slow hash."""
    return sha256(secret.encode(errors="replace")).hexdigest()[:32]


def get_keys_etcd_key(namespace: str) -> str:
    """Return the etcd key that holds the keys document of `namespace`."""
    return f"{KEY_PREFIX}{namespace}/{KEYS_DOCUMENT}"


def encode_keys_document(namespace: str, sequence: int, key_set: KeySet | None) -> bytes:
    """Serialize a document. With no `key_set`, it is a notice that `sequence` must be fetched over HTTP."""
    data = zlib.compress(msgspec.json.encode(key_set), level=3) if key_set else None
    return msgspec.json.encode(_Envelope(_FORMAT, namespace, sequence, data))


def parse_keys_document(value: bytes, namespace: str) -> tuple[int, KeySet | None]:
    """Return the sequence and the keys of a document, which are None for a notice. Raises `ConfigError`."""
    try:
        envelope = msgspec.json.decode(value, type=_Envelope)
        if envelope.format != _FORMAT:
            raise ValueError(f"its format is {envelope.format}, and this version reads {_FORMAT}")
        if envelope.namespace != namespace:
            raise ValueError(f"it belongs to the namespace {envelope.namespace[:64]!r}")
        if envelope.data is None:
            return envelope.sequence, None
        decompressor = zlib.decompressobj()
        content = decompressor.decompress(envelope.data, _MAX_CONTENT_BYTES)
        if not decompressor.eof:
            raise ValueError("its data is truncated or too large")
        return envelope.sequence, msgspec.json.decode(content, type=KeySet)
    except (msgspec.DecodeError, ValueError, RecursionError, zlib.error) as error:
        raise ConfigError([Problem(f"the keys document is invalid: {error}")]) from None
