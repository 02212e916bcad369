"""A JSON Lines file of calls, which `gearplane replay` reads."""

import os
from pathlib import Path

import msgspec

from runtime_agent.common.background import OutageLogger
from runtime_agent.common.files import append_line, append_log_line
from runtime_agent.errors import StartupError
from runtime_agent.protocol.records import CallRecord
from runtime_agent.protocol.reservoir import build_bounded_sample
from runtime_agent.protocol.samples import LOG_FORMAT, LoggedCall
from runtime_agent.telemetry.attribution import get_sample_tokens

_encode = msgspec.json.Encoder().encode


class DecisionLog:
    """An `on_record` hook that appends a JSON line for each chat call, before the call returns.

    Several processes may share the file. It is reopened for each line, so it can be rotated by renaming. The
    constructor raises `StartupError` if `path` is not writable.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = str(Path(path).absolute())
        self._outage = OutageLogger(f"writing the decision log {self._path}")
        try:
            append_line(self._path, b"")
        except OSError as error:
            raise StartupError(f"cannot write the decision log {self._path}: {error.strerror}") from None

    def __call__(self, record: CallRecord) -> None:
        """Append a line for `record`. If the disk fails, the line is dropped and a warning is logged."""
        if record.kind == "chat":
            append_log_line(self._path, _encode(_build_logged_call(record)) + b"\n", self._outage)

    def close(self) -> None:
        """Do nothing: no line is buffered, and the file is open only during a write."""


def _build_logged_call(record: CallRecord) -> LoggedCall:
    decision = record.decision
    return LoggedCall(
        *msgspec.structs.astuple(
            build_bounded_sample(decision, get_sample_tokens(record), None, hash_labels=False)
        ),
        format=LOG_FORMAT,
        time=record.time,
        id=record.id,
        version=decision.version,
        canary=decision.canary,
        rule=decision.rule,
        first_choice=decision.first_choice,
        model=record.model,
        outcome=record.outcome,
        chosen_gear=decision.gear,
        score=decision.score,
        attempts=len(record.attempts),
        faults=tuple(attempt.fault for attempt in record.attempts if attempt.fault),
        latency_ms=round(record.latency_ms, 3),
        cost=record.cost,
        degraded=record.degraded,
    )
