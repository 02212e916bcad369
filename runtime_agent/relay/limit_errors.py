"""Describes a refusal by the limit of a key or a team."""

import math
from decimal import Decimal

from runtime_agent.limits.key_limits import LimitExceededError

BUDGET_ADJECTIVES = {"day": "daily", "month": "monthly"}
_RATE_UNITS = {"rpm": "requests per minute (rpm)", "tpm": "tokens per minute (tpm)"}


def describe_limit(error: LimitExceededError) -> str:
    """Return a message that names the limit, its holder and the wait."""
    holder = f'{error.holder.kind} "{error.holder.name}"'
    retry = f"Retry in {_format_wait(get_retry_after_s(error) or 0)}"
    if unit := _RATE_UNITS.get(error.limit):
        limit = f"limit of {error.value:,.0f} {unit}"
        if error.wait_s is None:
            return (
                f"The request needs about {error.required:,.0f} tokens, so it can never fit the {limit} of "
                f"the {holder}. Shorten the input, or lower the output limit."
            )
        shared = f", which {error.machine_count} machines share" if error.machine_count > 1 else ""
        return f"The {holder} has reached its {limit}{shared}. {retry}."
    value, required, remaining = (
        f"{Decimal(f'{amount:.6g}'):,f} {error.currency}"
        for amount in (error.value, error.required, error.remaining)
    )
    budget = f"{BUDGET_ADJECTIVES[error.limit]} budget of {value}"
    if not error.value:
        return f"The {holder} has a {budget}, which refuses every call."
    if error.wait_s is None:
        return (
            f"The request may cost {required}, so it can never fit the {budget} of the {holder}. "
            "Shorten the input, or lower the output limit."
        )
    if error.is_reserved:
        return f"Running calls have reserved the rest of the {budget} of the {holder}. {retry}."
    return (
        f"The {holder} has {remaining} left of its {budget}, and the request may cost {required}. "
        f"{retry}, when the next {error.limit} starts in UTC."
    )


def get_retry_after_s(error: LimitExceededError) -> int | None:
    """Return the wait in whole seconds, at least 1, or None if the request can never fit."""
    return None if error.wait_s is None else max(1, math.ceil(error.wait_s))


def _format_wait(wait_s: int) -> str:
    """Return `wait_s` in at most two units, rounded up."""
    if wait_s < 120:
        return f"{wait_s} s"
    hours, minutes = divmod(math.ceil(wait_s / 60), 60)
    if hours < 48:
        return f"{hours} h {minutes} min" if hours else f"{minutes} min"
    days, hours = divmod(math.ceil(wait_s / 3600), 24)
    return f"{days} days {hours} h"
