"""The wire format of the request log. It contains no prompt, reply or routing key."""

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Annotated

import msgspec

MAX_BATCH_ENTRIES = 500
MAX_BATCH_BYTES = 2**20
MAX_ENTRY_BYTES = 2**16
MAX_LISTED_ATTEMPTS = 32
MIN_SAMPLE_RATE = 2**-16

_Name = Annotated[str, msgspec.Meta(max_length=256)]
_Text = Annotated[str, msgspec.Meta(max_length=3000)]
_Time = Annotated[float, msgspec.Meta(ge=0, le=10**11)]
_Rate = Annotated[float, msgspec.Meta(ge=0, le=1)]


# The entries are dataclasses, because the API also returns them, through pydantic.
@dataclass(slots=True)
class AttemptEntry:
    """One request to a provider. `message` is None if it may quote the prompt or the reply."""

    model: _Name
    fault: _Name | None = None
    latency_ms: float = 0.0
    status: int | None = None
    detail: _Text | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    message: _Text | None = None
    request_id: _Text | None = None
    endpoint: _Text = ""
    started_ms: float = 0.0
    response_id: _Text | None = None
    message_withheld: bool = False


@dataclass(slots=True)
class SkipEntry:
    """A model in the chain that was not attempted."""

    model: _Name
    reason: _Name


@dataclass(slots=True, kw_only=True)
class RequestEntry:
    """One call. Outcomes, faults and reasons are plain text, so that a server accepts a newer agent's."""

    id: _Text
    time: _Time  # end time, in seconds since the epoch
    outcome: _Name
    version: int
    rule: _Name
    config_hash: _Name = ""
    canary: bool = False
    kind: _Name = "chat"
    intent: _Name | None = None
    labels: dict[_Name, _Name] = field(default_factory=dict)  # only those that a route matches on
    amounts: dict[_Name, float] = field(default_factory=dict)  # the numeric features that routes can match on
    task_id: _Name | None = None
    key: _Name | None = None  # the name of the gateway key
    team: _Name | None = None
    gear: _Name | None = None
    score: float | None = None
    signals: dict[_Name, float] | None = None
    first_choice: _Name | None = None
    model: _Name | None = None
    fallback_reason: _Name | None = None
    degraded: bool = False
    latency_ms: float = 0.0
    first_output_ms: float | None = None
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    usage_estimated: bool = False
    cost: float | None = None
    currency: _Name = "USD"
    attempt_count: int = 0  # may exceed the length of `attempts`
    attempts: list[AttemptEntry] = field(default_factory=list)
    skipped: list[SkipEntry] = field(default_factory=list)


class SamplingGap(msgspec.Struct, frozen=True, gc=False):
    """From `start` to `end`, requests whose sample position is >= `sample_rate` may have been dropped."""

    start: _Time
    end: _Time
    sample_rate: _Rate


class RequestBatch(msgspec.Struct):
    """Encoded `RequestEntry` values of one process. An invalid one does not invalidate the others."""

    service: _Name
    host: _Name
    sent_at: _Time
    entries: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=MAX_BATCH_ENTRIES)]
    gap: SamplingGap | None = None


class RequestBatchAck(msgspec.Struct, frozen=True):
    """The server's backpressure: the delay and size of the next batch, and the share of tasks to keep."""

    delay_s: Annotated[float, msgspec.Meta(ge=0, le=3600)]
    max_entries: Annotated[int, msgspec.Meta(ge=1)]
    sample_rate: _Rate


def compute_sample_position(task_id: str) -> float:
    """Return a uniform value in [0, 1). Every process keeps a task if that is below the sample rate."""
    return int.from_bytes(blake2b(task_id.encode(), digest_size=4).digest()) / 2**32


def hash_task_id(task_id: str) -> str:
    """Return the replacement for a `task_id` that equals the request's routing key."""
    return "hash:" + blake2b(task_id.encode(errors="replace"), digest_size=12).hexdigest()
