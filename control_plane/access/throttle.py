"""Rate-limits password attempts without letting an attacker lock out the account's owner.

Counters expire after one minute, and a throttled attempt does not increment them. A browser in which the user
has signed in before has its own counter, which other clients cannot exhaust.
"""

import ipaddress
import math
from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.access.secrets import hash_secret
from control_plane.access.tables import AttemptCounter
from control_plane.common.errors import Message, TooManyRequestsError
from control_plane.db.engine import get_utc_now

# Unauthenticated clients trigger these writes, so they do not share a lock with releases.
LOCK_NAME = "attempts"
WINDOW = timedelta(minutes=1)
MAX_PER_CLIENT_AND_NAME = 5
MAX_PER_ADDRESS = 30
MAX_PER_NAME = 30


class SignInClient(NamedTuple):
    """The origin of a password attempt."""

    address: str
    browser_id: str | None = None
    """The id of a browser in which this user has signed in before."""


def count_attempt(session: Session, name: str, client: SignInClient) -> None:
    """Increment the attempt counters, or raise TooManyRequestsError if one is at its limit.

    Call this before verifying the password, so that concurrent attempts cannot exceed the limit.
    """
    now = get_utc_now()
    session.execute(sa.delete(AttemptCounter).where(AttemptCounter.until <= now))
    for key, limit in _get_limits(name, client).items():
        counter = session.get(AttemptCounter, key)
        if counter is None:
            session.add(counter := AttemptCounter(key=key, count=0, until=now + WINDOW))
        if counter.count >= limit:
            seconds = math.ceil((counter.until - now).total_seconds())
            raise TooManyRequestsError(
                "too_many_attempts",
                Message("Too many wrong passwords. Try again in %(seconds)d seconds.", seconds=seconds),
                retry_after=seconds,
            )
        counter.count += 1


def refund_attempt(session: Session, name: str, client: SignInClient) -> None:
    """Undo `count_attempt` after a correct password."""
    update = sa.update(AttemptCounter).where(
        AttemptCounter.key.in_(_get_limits(name, client)), AttemptCounter.count > 0
    )
    session.execute(update.values(count=AttemptCounter.count - 1))


def _get_limits(name: str, client: SignInClient) -> dict[str, int]:
    network = _get_network(client.address)
    limits = (
        {f"browser {client.browser_id}": MAX_PER_CLIENT_AND_NAME}
        if client.browser_id
        else {
            f"both {network} {name}": MAX_PER_CLIENT_AND_NAME,
            f"address {network}": MAX_PER_ADDRESS,
            f"name {name}": MAX_PER_NAME,
        }
    )
    return {hash_secret(key): limit for key, limit in limits.items()}


def _get_network(address: str) -> str:
    """Return the throttle key for `address`. IPv6 is grouped by /64, which one client may control."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or int(parsed) >> 64)
