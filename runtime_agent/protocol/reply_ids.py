"""Reply ids, which encode the data that any process needs to attribute feedback to a reply."""

import base64
import os
import re
from typing import Annotated

import msgspec

from runtime_agent.errors import RequestRefused
from runtime_agent.protocol.stats import MAX_NAME_LENGTH, BoundedName
from runtime_agent.routing import Decision
from runtime_agent.routing.buckets import compute_bucket
from runtime_agent.rules.gear_settings import Gear, GearSignals

SHARD_COUNT = 64
# Fits four names of 128 four-byte characters. A typical id is under 100 characters.
MAX_ID_LENGTH = 3000
_PREFIX = "gp1_"  # the digit is the format version
_PUBLIC_ID = re.compile(rf"[a-z]+[_-](?:degraded_[^_]*_)?({_PREFIX}[\w-]+)(\.|$)", re.ASCII)

ShardIndex = Annotated[int, msgspec.Meta(ge=0, lt=SHARD_COUNT)]
_Thousandths = Annotated[int, msgspec.Meta(ge=0, le=1000)]


class ReplyAttribution(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The content of a reply id. Ids are not signed, so these values are well-formed but untrusted."""

    nonce: Annotated[bytes, msgspec.Meta(min_length=9, max_length=9)]
    release: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    version: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    canary: bool
    rule: BoundedName
    intent: BoundedName | None
    model: BoundedName | None
    shard: ShardIndex | None  # None for a request with no key
    gear: Gear | None
    scoring: Annotated[tuple[_Thousandths, ...], msgspec.Meta(min_length=6, max_length=6)] | None
    segment: BoundedName | None  # None unless a canary was running
    split_index: Annotated[int, msgspec.Meta(ge=0, lt=1000)] | None = None  # see `get_split_index`

    @property
    def score(self) -> float | None:
        """The gear score, or None if the request was not scored."""
        return self.scoring[0] / 1000 if self.scoring else None

    @property
    def signals(self) -> GearSignals | None:
        """The gear signals, or None if the request was not scored."""
        return GearSignals(*(value / 1000 for value in self.scoring[1:])) if self.scoring else None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(ReplyAttribution).decode


def compute_shard(key: str | None) -> int:
    """Return the shard of `key`, which is random if `key` is None."""
    return compute_bucket("shard", key) % SHARD_COUNT


def get_split_index(decision: Decision) -> int | None:
    """Return the index of the model that the stable arm's split assigned at random, or else None."""
    split = decision.route.split
    if split is None or decision.canary or decision.irreversible:
        return None
    return split.models.index(decision.first_choice)


def encode_reply_id(decision: Decision, model: str | None, segment: str | None = None) -> str:
    """Create a unique id. The score and signals keep 3 decimals, and the intent keeps 128 characters."""
    arm, features = decision.arm, decision.features
    intent = features.intent and features.intent[:MAX_NAME_LENGTH].encode(errors="replace").decode()
    scoring = None
    if decision.score is not None and decision.signals is not None:
        values = (decision.score, *msgspec.structs.astuple(decision.signals))
        scoring = tuple([round(value * 1000) for value in values])
    attribution = ReplyAttribution(
        os.urandom(9),
        arm.release,
        arm.version,
        arm.canary,
        decision.route.name,
        intent,
        model,
        compute_shard(key) if (key := features.sticky_key) else None,
        decision.gear,
        scoring,
        segment,
        get_split_index(decision),
    )
    return _PREFIX + base64.urlsafe_b64encode(_encode(attribution)).decode().rstrip("=")


def extract_reply_id(public_id: str) -> str:
    """Return the reply id in `public_id`, which may be a reply body's `id`. Raises `RequestRefused`."""
    match = _PUBLIC_ID.match(public_id) if isinstance(public_id, str) else None
    decode_reply_id(reply_id := match[1] if match else public_id)
    return reply_id


def decode_reply_id(reply_id: str) -> ReplyAttribution:
    """Decode `reply_id`. Raises `RequestRefused` if `encode_reply_id` could not have produced it."""
    if isinstance(reply_id, str) and reply_id.startswith(_PREFIX) and len(reply_id) <= MAX_ID_LENGTH:
        try:
            return _decode(base64.urlsafe_b64decode(reply_id.removeprefix(_PREFIX) + "=="))
        except ValueError, RecursionError, msgspec.DecodeError:
            pass
    raise RequestRefused(f"this is not the id of a Gearplane reply, which starts with {_PREFIX!r}")
