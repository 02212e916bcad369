"""Allocation of release sequences, whose order holds whatever the server's clock says."""

from datetime import datetime, timedelta

# Agents of release 0.1.0 read a sequence as a time in ms, and reject one that is a day ahead of their clock.
# So sequences start well behind the time, and grow at a hundredth of its rate.
_FIRST_SEQUENCE_LAG = timedelta(days=365)
_TICK = timedelta(milliseconds=100)
_LONG_STEP = 6 * 60 * 60 * 1000  # a longer step grows 1,000 times more slowly, in case the clock is years off


def compute_next_sequence(highest_sequence: int, last_release_at: datetime | None, now: datetime) -> int:
    """Return a sequence above `highest_sequence`. `last_release_at` is None for a first release.

    The step grows with the elapsed time. So after a restore, or in a new installation, the next release also
    outranks those that only the agents still hold.
    """
    if last_release_at is None:
        return max(highest_sequence + 1, int((now - _FIRST_SEQUENCE_LAG).timestamp() * 1000))
    tick_count = max(1, (now - last_release_at) // _TICK)
    return highest_sequence + min(tick_count, _LONG_STEP + tick_count // 1000)
