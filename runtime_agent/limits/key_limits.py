"""Enforces the rates and budgets of gateway keys and their teams."""

import math
from datetime import timedelta
from functools import lru_cache, partial

import msgspec

from runtime_agent.limits.budget import CostRange
from runtime_agent.limits.fleet_usage import EPOCH
from runtime_agent.limits.leases import Lease, UsageCounter
from runtime_agent.limits.spend_counters import SpendLedger, is_affordable
from runtime_agent.limits.usage import RESERVATION_WAIT_S, TOLERANCE, LimitName, RateLimits, Refusal, Usage
from runtime_agent.protocol.keys import BudgetPeriod, Caller
from runtime_agent.protocol.spend import BUDGET_WARNING_SHARE, DAY_S, Holder, HolderKind

type Budgets = dict[BudgetPeriod, float]

_NO_RATES = RateLimits()


class Demand(msgspec.Struct, frozen=True, gc=False):
    """What a request may use. `required_tokens` are those that it states, and `tokens` adds an estimate."""

    required_tokens: int = 0
    tokens: int = 0
    cost: CostRange | None = None  # None if no budget applies


class LimitExceededError(Exception):
    """A limit of a key or a team refused a request. `wait_s` is None if the request can never fit."""

    def __init__(self, holder: Holder, limit: LimitName, value: float, wait_s: float | None) -> None:
        self.holder, self.limit, self.value, self.wait_s = holder, limit, value, wait_s
        self.is_reserved = False  # whether it would fit without running calls' reservations
        self.required = 0.0  # the request's tokens or estimated cost
        self.remaining = 0.0  # of a budget
        self.machine_count = 1
        self.currency = ""


class HolderAccount:
    """The counter of one key or team, with the budgets that last applied to it."""

    __slots__ = ("_ledger", "budgets", "counter", "holder")

    def __init__(self, ledger: SpendLedger, holder: Holder) -> None:
        self.holder = holder
        self.budgets: Budgets = {}
        self.counter = UsageCounter(ledger, f"{ledger.prefix}/{holder.kind}/{holder.name}")
        self._ledger = ledger

    def reserve_cost(self, usage: Usage, cost: CostRange) -> float | Refusal:
        """Return the amount to reserve. Beyond the likely cost, it leaves others 3/4 of the headroom."""
        now = self._refresh_spend(usage)
        headroom = math.inf
        for period in sorted(self.budgets, reverse=True):  # the month first, because its wait is longer
            remaining = self.get_remaining(usage, period)
            if not is_affordable(cost.estimate, remaining):
                end_day = usage.day + 1 if period == "day" else _get_month_start(usage.month + 31)
                return Refusal(period, end_day * DAY_S - now)
            if remaining < headroom:
                headroom, tightest_period = remaining, period
        available = headroom - sum([amount for _, amount in usage.reservations.values()])
        minimum = max(cost.estimate, min(cost.likely, headroom))
        if not is_affordable(minimum, available):
            return Refusal(tightest_period, RESERVATION_WAIT_S, is_reserved=True)
        return max(minimum, min(cost.longest, available / 4))

    def add_cost(self, usage: Usage, cost: float) -> None:
        """Add a finished call's `cost` to the day and the month."""
        self._refresh_spend(usage)
        usage.day_spend += cost
        usage.month_spend += cost
        headroom = min([self.get_remaining(usage, period) for period in self.budgets], default=math.inf)
        self._ledger.fleet.count_cost(self.holder, cost, headroom)

    def get_remaining(self, usage: Usage, period: BudgetPeriod) -> float:
        """Return the part of a budget that is not spent."""
        return self.budgets[period] - (usage.day_spend if period == "day" else usage.month_spend)

    def _refresh_spend(self, usage: Usage) -> float:
        """Start a new period if one has begun, take in the fleet's spend, and return the time."""
        now = self._ledger.clock()
        day = int(now // DAY_S)
        if day != usage.day:
            usage.raise_spend(day, 0.0, _get_month_start(day), 0.0)
        if entry := self._ledger.fleet.rows.get(self.holder):
            fleet_day, row = (entry[0] - EPOCH).days, entry[1]
            usage.raise_spend(fleet_day, row.day_spend, _get_month_start(fleet_day), row.month_spend)
        return now


class Admission:
    """The leases of one admitted request. `amount` is the cost that every budget has reserved for it."""

    __slots__ = ("_counts_tokens", "_leases", "amount")

    def __init__(self, counts_tokens: bool) -> None:
        self.amount: float | None = None
        self._counts_tokens = counts_tokens
        self._leases: list[tuple[HolderAccount, Lease]] = []

    def add_lease(self, account: HolderAccount, lease: Lease, is_budgeted: bool) -> None:
        """Hold `lease` until the request ends."""
        self._leases.append((account, lease))
        if is_budgeted:
            self.amount = lease.amount if self.amount is None else min(self.amount, lease.amount)

    def settle_usage(self, tokens: int, cost: float) -> None:
        """Replace the reservations with what the call used."""
        for account, lease in self._leases:
            lease.release(
                tokens if self._counts_tokens and account.holder.kind == "key" else None,
                partial(account.add_cost, cost=cost) if cost and account.budgets else None,
            )

    def cancel(self) -> None:
        """Return everything, because the request reached no model."""
        for _, lease in self._leases:
            lease.cancel()


class KeyLimiter:
    """Admits requests against the counters that the processes of this machine share."""

    def __init__(self, ledger: SpendLedger) -> None:
        self.ledger = ledger
        self._accounts: dict[tuple[str, str], HolderAccount] = {}

    def admit_request(self, caller: Caller, demand: Demand) -> Admission:
        """Take a request's share of each limit. Raises `LimitExceededError`, and then takes nothing."""
        key, admission = caller.key, Admission(caller.key.tpm is not None)
        is_rated = key.rpm is not None or key.tpm is not None
        # The key is first, so that requests beyond its rate never hold its team's budget.
        if is_rated or (key.budgets and demand.cost):
            account, rates, machine_count = self._get_account("key", key.name, key.budgets), _NO_RATES, 1
            if key.tpm is not None and demand.required_tokens > key.tpm:
                error = LimitExceededError(account.holder, "tpm", key.tpm, None)
                error.required = demand.required_tokens
                raise error
            if is_rated:
                machine_count = self.ledger.fleet.announce_key(account.holder)
                rates = _divide_rates(key.rpm, key.tpm, machine_count)
            tokens = min(demand.tokens, key.tpm or 0)
            if refusal := self._acquire_lease(admission, account, rates, tokens, demand.cost):
                rate = key.rpm if refusal.limit == "rpm" else key.tpm
                error = LimitExceededError(account.holder, refusal.limit, rate or 0, refusal.wait_s)
                error.machine_count = machine_count
                raise error
        if key.team and caller.team_budgets and demand.cost:
            account = self._get_account("team", key.team, caller.team_budgets)
            try:
                self._acquire_lease(admission, account, _NO_RATES, 0, demand.cost)
            except LimitExceededError:
                admission.cancel()
                raise
        return admission

    def _acquire_lease(
        self,
        admission: Admission,
        account: HolderAccount,
        rates: RateLimits,
        tokens: int,
        cost: CostRange | None,
    ) -> Refusal | None:
        """Return the refusal of a rate, or raise that of a budget."""
        check_budget = partial(account.reserve_cost, cost=cost) if cost and account.budgets else None
        result = account.counter.acquire_lease(rates, tokens, check_budget)
        if isinstance(result, Lease):
            admission.add_lease(account, result, check_budget is not None)
            return None
        if cost and (result.limit == "day" or result.limit == "month"):
            raise self._build_budget_error(account, result.limit, result, cost.estimate)
        return result

    def _build_budget_error(
        self, account: HolderAccount, period: BudgetPeriod, refusal: Refusal, estimate: float
    ) -> LimitExceededError:
        wait_s: float | None = refusal.wait_s
        smallest = min(account.budgets, key=account.budgets.__getitem__)
        if not is_affordable(estimate, account.budgets[smallest]):
            period, wait_s = smallest, None
        error = LimitExceededError(account.holder, period, account.budgets[period], wait_s)
        error.is_reserved, error.required = refusal.is_reserved, estimate
        error.remaining = max(0.0, account.get_remaining(account.counter.read_state(), period))
        if not error.is_reserved and error.remaining <= error.value * (1 - BUDGET_WARNING_SHARE) + TOLERANCE:
            self.ledger.fleet.announce_spent_budget(account.holder, period, error.value)
        return error

    def _get_account(self, kind: HolderKind, name: str, budgets: Budgets) -> HolderAccount:
        if (account := self._accounts.get((kind, name))) is None:
            account = self._accounts[kind, name] = HolderAccount(self.ledger, Holder(kind, name))
        account.budgets = budgets
        return account


@lru_cache(maxsize=256)
def _divide_rates(rpm: int | None, tpm: int | None, machine_count: int) -> RateLimits:
    return RateLimits(*(rate and max(1, rate // machine_count) for rate in (rpm, tpm)))


@lru_cache(maxsize=8)
def _get_month_start(day: int) -> int:
    """Return the first day of the month of `day`. Both count days since the epoch."""
    return day + 1 - (EPOCH + timedelta(day)).day
