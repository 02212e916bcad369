"""Applies a route's budget to one request."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Literal

import msgspec

from runtime_agent.limits.day_spend import DaySpend
from runtime_agent.limits.spend_counters import RouteAccount, SpendLedger, is_affordable
from runtime_agent.limits.usage import RESERVATION_WAIT_S, TOLERANCE
from runtime_agent.routing import Decision
from runtime_agent.rules.pool import Model
from runtime_agent.rules.ruleset import Budget

# The longest reply that is expected of a model with no `max_output_tokens`.
_DEFAULT_MAX_OUTPUT_TOKENS = 32_768
_MIN_OUTPUT_SAMPLES = 10
_MAX_OUTPUT_SAMPLES = 100
_NO_LIMITS = Budget()

type BudgetBlock = Literal["too_expensive", "spent", "reserved"]


class CostRange(msgspec.Struct, frozen=True, gc=False):
    """The cost of an attempt with the assumed reply, with a long one, and with the longest possible."""

    estimate: float
    likely: float
    longest: float


class OutputHistory:
    """The lengths of a deployment's recent replies."""

    def __init__(self) -> None:
        self._token_counts: deque[int] = deque(maxlen=_MAX_OUTPUT_SAMPLES)
        self._largest_count = 0

    def add_sample(self, output_tokens: int) -> None:
        """Record the length of a reply."""
        token_counts = self._token_counts
        evicted_count = token_counts[0] if len(token_counts) == _MAX_OUTPUT_SAMPLES else 0
        token_counts.append(output_tokens)
        if output_tokens >= self._largest_count:
            self._largest_count = output_tokens
        elif evicted_count >= self._largest_count:
            self._largest_count = max(token_counts.copy())

    def get_likely_limit(self) -> int:
        """Return an output limit that is unlikely to cut a reply short."""
        if len(self._token_counts) < _MIN_OUTPUT_SAMPLES:
            return max(_DEFAULT_MAX_OUTPUT_TOKENS // 2, 2 * self._largest_count)
        return 2 * self._largest_count


class RequestBudget:
    """The budget checks of one request whose route or key has a budget. It holds at most one reservation."""

    __slots__ = (
        "_choice_count",
        "_cost_ranges",
        "_costs",
        "_decision",
        "_ledger",
        "_limits",
        "_reservation",
        "_spend",
        "blocks",
        "max_attempt_cost",
        "output_limit",
    )

    def __init__(self, ledger: SpendLedger, decision: Decision, choice_count: int) -> None:
        self.blocks: dict[str, BudgetBlock] = {}  # why each model was last found unaffordable
        self.output_limit: int | None = None  # to send with the reserved attempt, if it needs one
        self.max_attempt_cost = math.inf  # what the budgets of its key and team have reserved
        self._ledger = ledger
        self._decision = decision
        self._limits = decision.route.budget or _NO_LIMITS
        self._choice_count = choice_count
        self._costs: dict[str, float] = {}
        self._cost_ranges: dict[tuple[str, int], CostRange] = {}
        self._spend: DaySpend | None = None
        self._reservation: tuple[RouteAccount, float] | None = None

    def rank_models(self, models: Sequence[Model]) -> list[int] | None:
        """Return the order in which to try `models` past `downshift_at`, as indexes, or None before that.

        Models that the remaining budget can sustain keep their order. The others follow, cheapest first.
        """
        per_day, arm = self._limits.per_day, self._decision.arm
        if per_day is None:
            return None
        spend = self._get_spend()
        headroom = spend.compute_headroom(arm, per_day, with_reservations=False)
        arm_budget = per_day * arm.share if arm.canary else per_day
        if headroom > arm_budget * (1 - self._limits.downshift_at) + TOLERANCE:
            return None
        # The spend so far is taken to be at the first model's price, and the traffic to continue at its rate.
        now = self._ledger.clock()
        elapsed_s = max(1.0, now - (now if spend.started_at is None else spend.started_at))
        projected_spend = spend.get_arm_spend(arm) / elapsed_s * self._ledger.seconds_to_midnight
        costs = [self._estimate_cost(model) for model in models]
        max_cost = (costs[0] or max(costs)) * headroom / projected_spend if projected_spend else 0.0
        return sorted(range(len(models)), key=lambda index: (costs[index] > max_cost) * costs[index])

    def can_afford(self, model: Model) -> bool:
        """Whether the estimated cost of `model` is within the budget now."""
        per_day, arm = self._limits.per_day, self._decision.arm
        self.blocks.pop(model.name, None)
        if self._limits is _NO_LIMITS or not model.is_paid:
            return True
        cost = self._estimate_cost(model)
        if self._limits.per_request is not None and self._decision.is_over_request_budget(
            model.name, self._choice_count
        ):
            self.blocks[model.name] = "too_expensive"
        elif per_day is not None:
            spend = self._get_spend()
            if is_affordable(cost, spend.compute_headroom(arm, per_day, with_reservations=True)):
                return True
            if is_affordable(cost, spend.compute_headroom(arm, per_day, with_reservations=False)):
                self.blocks[model.name] = "reserved"
            else:
                self.blocks[model.name] = "too_expensive" if cost > per_day else "spent"
        return model.name not in self.blocks

    def get_wait_s(self, model: Model) -> float | None:
        """Return the time until a blocked model may be affordable, or None if it never will be."""
        block = self.blocks[model.name]
        if block == "too_expensive":
            return None
        return RESERVATION_WAIT_S if block == "reserved" else self._ledger.seconds_to_midnight

    def reserve_cost(self, model: Model, has_output_limit: bool, history: OutputHistory) -> bool:
        """Reserve the most that an attempt can cost. Return False if the day's budget cannot cover that.

        A request with no output limit could cost any amount. It gets `output_limit` if the budget cannot
        cover the model's longest reply.
        """
        self.output_limit = None
        if not model.is_paid:
            return True
        cost = self.compute_cost_range(model, has_output_limit, history)
        estimate = cost.estimate
        if cost.longest == estimate:
            return self._reserve_amount(model, estimate, estimate) is not None
        maximum = min(
            cost.longest, self._limits.per_request or math.inf, max(estimate, self.max_attempt_cost)
        )
        minimum = min(maximum, cost.likely)
        if self._limits.per_day is not None:
            spend = self._get_spend()
            headroom = spend.compute_headroom(
                self._decision.arm, self._limits.per_day, with_reservations=False
            )
            minimum = min(minimum, max(estimate, headroom))
        if (amount := self._reserve_amount(model, minimum, maximum)) is None:
            return False
        if amount < cost.longest - TOLERANCE:
            input_cost, token_price = self._get_prices(model)
            self.output_limit = max(1, math.floor(round((amount - input_cost) / token_price, 3)))
        return True

    def compute_cost_range(self, model: Model, has_output_limit: bool, history: OutputHistory) -> CostRange:
        """Return what an attempt on `model` may cost. With an output limit, the three costs are equal."""
        estimate = self._estimate_cost(model)
        if has_output_limit:
            return CostRange(estimate, estimate, estimate)
        likely_tokens = history.get_likely_limit()
        if cost_range := self._cost_ranges.get((model.name, likely_tokens)):
            return cost_range
        input_cost, token_price = self._get_prices(model)
        if not token_price:
            return CostRange(estimate, estimate, estimate)
        longest_tokens = min(
            model.max_output_tokens or max(_DEFAULT_MAX_OUTPUT_TOKENS, likely_tokens),
            max(1, (model.context_window or math.inf) - (self._decision.features.est_input_tokens or 0)),
        )
        longest = input_cost + longest_tokens * token_price
        likely = min(longest, max(estimate, input_cost + likely_tokens * token_price))
        cost_range = self._cost_ranges[model.name, likely_tokens] = CostRange(estimate, likely, longest)
        return cost_range

    def discard_snapshot(self) -> None:
        """Make the next check read the spend again."""
        self._spend = None

    def settle_cost(self, cost: float) -> None:
        """Replace the reservation, if there is one, with the attempt's real `cost`."""
        self._spend = None
        if self._reservation:
            (account, amount), self._reservation = self._reservation, None
            account.settle_amount(self._decision.arm, amount, cost)

    def _reserve_amount(self, model: Model, minimum: float, maximum: float) -> float | None:
        if self._limits.per_day is None:
            return maximum
        account = self._get_account()
        amount = account.reserve_amount(self._decision.arm, self._limits.per_day, minimum, maximum)
        self._spend = None
        if amount is not None:
            self._reservation = account, amount
        elif self.can_afford(model):
            self.blocks[model.name] = "reserved"
        return amount

    def _get_prices(self, model: Model) -> tuple[float, float]:
        """Return the cost of the input, and that of one more output token in each choice."""
        input_tokens = self._decision.features.est_input_tokens or 0
        input_cost = model.compute_cost(input_tokens, 0) or 0.0
        return input_cost, (model.compute_cost(input_tokens, self._choice_count) or 0.0) - input_cost

    def _get_spend(self) -> DaySpend:
        """Return a snapshot for advisory checks. A reservation checks again, under the lock."""
        if self._spend is None:
            self._spend = self._get_account().read_state()
        return self._spend

    def _get_account(self) -> RouteAccount:
        return self._ledger.get_account(self._decision.route.name)

    def _estimate_cost(self, model: Model) -> float:
        if (cost := self._costs.get(model.name)) is None:
            cost = self._costs[model.name] = (
                self._decision.estimate_cost(model.name, self._choice_count) or 0.0
            )
        return cost
