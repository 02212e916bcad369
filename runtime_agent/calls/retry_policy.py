"""What each kind of fault leads to: a retry, the next model, or a count against the breaker."""

from typing import NamedTuple

from runtime_agent.common.backoff import draw_uniform
from runtime_agent.errors import AttemptFault, FaultKind

BACKOFF_S = (0.2, 0.8, 2.0)


class RetryPolicy(NamedTuple):
    """The response to one kind of fault. `Call` adds the conditions on deadlines, waits and windows."""

    retry: bool
    fall_back: bool
    counts_as_failure: bool  # against the breaker
    is_transient: bool  # whether the same request may succeed later


_OUTAGE = RetryPolicy(retry=True, fall_back=True, counts_as_failure=True, is_transient=True)
_MISCONFIGURATION = RetryPolicy(retry=False, fall_back=True, counts_as_failure=True, is_transient=False)
_UNUSABLE_REPLY = RetryPolicy(retry=False, fall_back=True, counts_as_failure=False, is_transient=True)
_REJECTION = RetryPolicy(retry=False, fall_back=True, counts_as_failure=False, is_transient=False)
_POLICIES: dict[FaultKind, RetryPolicy] = {
    "connection": _OUTAGE,
    "server": _OUTAGE,
    "unreadable": _OUTAGE,
    "timeout": _OUTAGE,
    "throttled": _OUTAGE._replace(counts_as_failure=False),
    "quota": _MISCONFIGURATION,
    "auth": _MISCONFIGURATION,
    "not_found": _MISCONFIGURATION,
    "context_overflow": _REJECTION,
    "empty": _UNUSABLE_REPLY,
    "invalid": _UNUSABLE_REPLY,
    "deadline": _UNUSABLE_REPLY,
    "content_filter": _REJECTION._replace(fall_back=False),
    "bad_request": _REJECTION,
    "cancelled": _UNUSABLE_REPLY._replace(fall_back=False),
}


def get_retry_policy(fault: AttemptFault) -> RetryPolicy:
    """Return the policy for the fault's kind, overridden by the provider's `x-should-retry`."""
    policy = _UNUSABLE_REPLY if fault.is_request_specific else _POLICIES[fault.kind]
    if fault.should_retry is None:
        return policy
    if fault.should_retry:
        return policy._replace(retry=True, fall_back=True, is_transient=True)
    return policy._replace(retry=False)


def compute_retry_delay_s(fault: AttemptFault, retry_count: int) -> float:
    """Return the provider's own wait, or else our back-off with jitter."""
    if fault.retry_after_s is not None:
        return fault.retry_after_s
    return BACKOFF_S[min(retry_count, len(BACKOFF_S) - 1)] * draw_uniform(0.75, 1.0)
