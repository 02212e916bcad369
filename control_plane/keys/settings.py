"""The editable settings of a gateway key, and their validation."""

import re
from collections.abc import Mapping
from datetime import datetime

from pydantic import Field

from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.common.views import View
from runtime_agent.protocol.keys import TEAM_LABEL, BudgetPeriod

MAX_RATE = 2 * 10**9
_MAX_BUDGET = 10**12
_MAX_LABELS = 16
_MAX_INTENTS = 64
_MAX_TEXT_LENGTH = 128
_NAME_PATTERN = re.compile(r"\w[\w.@-]{0,63}")


class KeySettings(View):
    """What a key may do. Null or empty means no limit."""

    team: str | None = None
    labels: dict[str, str] = Field(default={})
    """Labels of each request, which routes can match and no header can override."""
    intents: list[str] = Field(default=[])
    """The allowed intents and embedding models. `auto` allows a request that has no intent."""
    rpm: int | None = None
    """Requests per minute."""
    tpm: int | None = None
    """Tokens per minute."""
    budgets: dict[BudgetPeriod, float] = Field(default={})
    """The most that the key may spend in a UTC `day` or `month`, in the config's currency."""
    expires_at: datetime | None = None


def check_key_name(name: str) -> None:
    """Raise InvalidInputError unless `name` can name a key."""
    if not _NAME_PATTERN.fullmatch(name):
        raise InvalidInputError(
            "invalid_name",
            Message(
                "A key's name must be 1 to 64 letters, digits and . _ - @ with no space, got %(name)s.",
                name=repr(name[:100]),
            ),
        )


def check_revision(name: str, revision: int, current_revision: int) -> None:
    """Raise ConflictError unless an edit of the key or team `name` is based on `current_revision`."""
    if revision != current_revision:
        raise ConflictError(
            "stale_revision",
            Message("Someone else changed %(name)s meanwhile. Look at it again, then retry.", name=name),
        )


def check_settings(settings: KeySettings) -> None:
    """Raise InvalidInputError for the first invalid field of `settings`."""
    if settings.team is not None:
        check_text("team", settings.team)
    for field, texts, limit in (
        ("labels", settings.labels, _MAX_LABELS),
        ("intents", settings.intents, _MAX_INTENTS),
    ):
        _check_range(f"len({field})", len(texts), 0, limit)
        for text in texts:
            check_text(field, text)
    for name, value in settings.labels.items():
        check_text(f"labels.{name}", value)
    if TEAM_LABEL in settings.labels:
        raise InvalidInputError(
            "invalid_key_settings", Message("The label team comes from the key's team. Set the team instead.")
        )
    for field, rate in (("rpm", settings.rpm), ("tpm", settings.tpm)):
        if rate is not None:
            _check_range(field, rate, 1, MAX_RATE)
    check_budgets(settings.budgets)


def check_budgets(budgets: Mapping[BudgetPeriod, float]) -> None:
    """Raise InvalidInputError for an amount that is out of range. A budget of 0 refuses every call."""
    for period, amount in budgets.items():
        _check_range(f"budgets.{period}", amount, 0, _MAX_BUDGET)


def check_text(field: str, text: str) -> None:
    """Raise InvalidInputError unless `text`, a value of `field`, is short, printable and stripped."""
    if not (0 < len(text) <= _MAX_TEXT_LENGTH and text.isprintable() and text == text.strip()):
        raise InvalidInputError(
            "invalid_key_settings",
            Message(
                "%(field)s must be 1 to %(limit)d printable characters "
                "with no space at either end, got %(value)s.",
                field=field,
                limit=_MAX_TEXT_LENGTH,
                value=repr(text[:150]),
            ),
        )


def _check_range(field: str, value: float, minimum: int, maximum: int) -> None:
    if not minimum <= value <= maximum:
        raise InvalidInputError(
            "invalid_key_settings",
            Message(
                "%(field)s must be from %(minimum)s to %(maximum)s, got %(value)s.",
                field=field,
                minimum=minimum,
                maximum=f"{maximum:,}",
                value=str(value)[:30],
            ),
        )
