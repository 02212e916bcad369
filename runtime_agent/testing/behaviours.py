"""The scripted behaviours of a `FakeProvider`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Say:
    """Responds successfully, streaming one word per chunk if requested. Embedding requests get vectors.

    `cut` interrupts a stream after `cut_after` words: "end" omits the finish reason, "error" sends an error
    event, "drop" closes the connection and "hang" stops sending. A non-streaming response fails in the
    corresponding way.
    """

    text: str | None = None  # defaults to "Hello from <model>."
    _: KW_ONLY
    tool_calls: Sequence[tuple[str, Mapping[str, Any]]] = ()  # (name, arguments) pairs
    reasoning: str | None = None  # signed, in the formats that have signatures
    finish_reason: str | None = None  # as chat names it
    input_tokens: int | None = None  # defaults to an estimate from the request
    output_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    usage: bool = True
    delay_s: float = 0
    gap_s: float = 0  # delay between stream chunks
    cut: Literal["end", "error", "drop", "hang"] | None = None
    cut_after: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Fail:
    """Responds with an error in the request's format."""

    status: int = 503
    message: str = "Scripted failure from the fake provider."
    _: KW_ONLY
    code: str | int | None = None
    type: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    delay_s: float = 0


@dataclass(frozen=True)
class Raw:
    """Responds with `body`: verbatim if it is a string, and otherwise encoded as JSON."""

    body: Any
    status: int = 200
    _: KW_ONLY
    headers: Mapping[str, str] = field(default_factory=dict)
    delay_s: float = 0


@dataclass(frozen=True)
class Hang:
    """Never responds."""


@dataclass(frozen=True)
class Drop:
    """Closes the connection after the headers, before the body."""


type Behaviour = Say | Fail | Raw | Hang | Drop
