"""The budgets of keys and teams across days and months."""

from datetime import UTC, datetime

import pytest

from runtime_agent.limits.budget import CostRange
from runtime_agent.limits.key_limits import Demand, KeyLimiter, LimitExceededError
from runtime_agent.limits.spend_counters import SpendLedger
from runtime_agent.protocol.keys import Caller, KeyEntry
from runtime_agent.protocol.spend import DAY_S

DEMAND = Demand(cost=CostRange(1, 1, 1))


def test_day_and_month_reset_separately(tmp_path):
    times = [datetime(2027, 2, 26, 12, tzinfo=UTC).timestamp()]
    limiter = KeyLimiter(SpendLedger(tmp_path, "source", "default", lambda: times[-1]))
    caller = Caller(KeyEntry("a", budgets={"day": 2, "month": 3}))

    def spend_until_refused():
        for count in range(10):
            try:
                limiter.admit_request(caller, DEMAND).settle_usage(0, 1)
            except LimitExceededError as error:
                return count, error.limit, error.wait_s / DAY_S
        return None

    assert spend_until_refused() == (2, "day", 0.5)
    times.append(times[0] + DAY_S)
    assert spend_until_refused() == (1, "month", 1.5)
    times.append(times[0] + 3 * DAY_S)
    assert spend_until_refused() == (2, "day", 0.5)


def test_refusal_by_team_takes_nothing_from_key(tmp_path):
    limiter = KeyLimiter(SpendLedger(tmp_path, "source", "default"))
    key = KeyEntry("a", "search", rpm=1, budgets={"month": 1})
    with pytest.raises(LimitExceededError) as refusal:
        limiter.admit_request(Caller(key, {"day": 0}), DEMAND)
    assert refusal.value.holder == ("team", "search")
    assert limiter.admit_request(Caller(key, {"day": 1}), DEMAND).amount == 1
