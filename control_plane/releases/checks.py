"""Preconditions and input validation for publishing."""

from collections.abc import Iterator
from itertools import chain

from sqlalchemy.orm import Session

from control_plane.analysis.lint.regions import intersect_matches
from control_plane.analysis.stats.embedding_changes import iter_vector_space_warnings
from control_plane.common.base_marker import find_base_marker
from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.common.publish_origin import PublishOrigin
from control_plane.releases import rollbacks
from control_plane.releases.release_log import LiveRelease
from control_plane.versions import store
from control_plane.versions.changes import diff_configs
from control_plane.versions.store import VersionView
from runtime_agent.rules import Config
from runtime_agent.rules.ruleset import Route
from runtime_agent.rules.schema import quote_value

MAX_REASON_LENGTH = 2000
_MAX_LISTED_ROUTES = 20


def iter_publish_warnings(
    session: Session, config: Config, live: LiveRelease | None, *, may_reapply: bool = True
) -> Iterator[Message]:
    """Yield the warnings about a rollback, a daily budget, a vector space or a disabled model in `config`.

    `may_reapply` is false if `config` is known to bring back no change that was rolled back.
    """
    if live is None:
        return
    stable = store.load_version_config(live.stable)
    yield from _iter_budget_warnings(stable, config)
    yield from iter_vector_space_warnings(stable.rules, config.rules)
    if may_reapply and (reverted := rollbacks.find_reverted_changes(session, live, config)):
        yield reverted.to_message()
    if live.disabled_models:
        routes = config.rules.list_blocked_routes(live.disabled_models)
        yield from iter_blocked_route_warnings(Message("This config"), routes)


def iter_blocked_route_warnings(config_label: str, routes: list[Route]) -> Iterator[Message]:
    """Yield the warnings about `routes`, whose models are all disabled. `config_label` names their config."""
    if names := _join_names([route.name for route in routes if not route.template]):
        yield Message(
            "%(config)s has no enabled model for these routes, whose requests fail: %(routes)s.",
            config=config_label,
            routes=names,
        )
    if names := _join_names([route.name for route in routes if route.template]):
        yield Message(
            "%(config)s has no enabled model for these routes, which answer with their template: %(routes)s.",
            config=config_label,
            routes=names,
        )


def _join_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_ROUTES
    return ", ".join(names[:_MAX_LISTED_ROUTES]) + (f" (+{omitted_count})" if omitted_count > 0 else "")


def _iter_budget_warnings(live: Config, draft: Config) -> Iterator[Message]:
    """Yield a warning for each daily budget that moves to another name, since spend is kept by route name."""
    before, after = (
        {route.name: route.match for route in config.rules.routes if route.budget and route.budget.per_day}
        for config in (live, draft)
    )
    removed = [name for name in before if name not in after]
    for name in (name for name in after if name not in before):
        # Prefer a route with identical conditions, in case several are renamed at once.
        candidates = chain(
            (old_name for old_name in removed if before[old_name] == after[name]),
            (old_name for old_name in removed if intersect_matches(before[old_name], after[name])),
        )
        if old_name := next(candidates, None):
            yield Message(
                "Today's spend on %(old)s will not carry over to %(new)s, which gets a separate daily "
                "budget. Keep the route's name to keep its spend.",
                old=quote_value(old_name),
                new=quote_value(name),
            )


def validate_reason(reason: str, *, required: bool = False) -> str:
    """Return `reason` with its whitespace collapsed.

    Raises InvalidInputError if it is too long, contains NUL, or is empty and `required`.
    """
    reason = " ".join(reason.split())
    if required and not reason:
        raise InvalidInputError("reason_required", Message("Give a reason for this change."))
    if len(reason) > MAX_REASON_LENGTH or "\0" in reason:
        raise InvalidInputError(
            "invalid_reason",
            Message(
                "The reason must have at most %(count)d characters and no NUL, got %(length)d characters.",
                count=MAX_REASON_LENGTH,
                length=len(reason),
            ),
        )
    return reason


def validate_canary_percent(percent: float) -> float:
    """Return `percent` rounded to two decimals.

    Raises InvalidInputError unless it is a multiple of 0.01 from 0.01 to 99.99.
    """
    if not 0.01 <= percent <= 99.99 or abs(percent - round(percent, 2)) > 1e-9:
        raise InvalidInputError(
            "invalid_percent",
            Message(
                "The canary percent must be from 0.01 to 99.99 in steps of 0.01, got %(percent)s. "
                "To reach 100%%, promote the canary.",
                percent=percent,
            ),
        )
    return round(percent, 2)


def check_no_canary(live: LiveRelease | None) -> None:
    """Raise ConflictError if a canary or a shadow is running."""
    if live and live.canary:
        number = live.canary.version.number
        raise ConflictError(
            "canary_running",
            Message(
                "Version %(number)d is running as a shadow. Promote it or roll it back, then publish.",
                number=number,
            )
            if live.shadow
            else Message(
                "Version %(number)d is running as a canary. Promote it or roll it back, then publish.",
                number=number,
            ),
        )


def check_base(session: Session, namespace: str, live: LiveRelease | None, base: int) -> None:
    """Raise ConflictError unless `base` is the live stable version.

    `base` is the version that the edit started from, or 0 if there was none.
    """
    stable = live.stable if live else None
    if base == (stable.number if stable else 0):
        return
    base_version = store.get_version(session, namespace, base) if base else None
    assert stable is not None  # a namespace with a version has a release
    raise ConflictError(
        "stale_base",
        Message(
            "Version %(live)d by %(author)s is live now (%(reason)s), and this edit did not start from it. "
            "Nothing was published.",
            live=stable.number,
            author=stable.author,
            reason=stable.reason,
        ),
        live=VersionView.model_validate(stable),
        changes=diff_configs(store.decode_config_data(base_version), store.decode_config_data(stable)),
    )


def check_implicit_base(
    session: Session, live: LiveRelease, source: str, author: str, origin: PublishOrigin | None
) -> None:
    """Raise ConflictError unless `source`, sent with no base, is known to include the live stable version.

    It does if it was exported from that version, or if that version was published from the same working copy.
    `origin` is set for a shared token, whose name does not identify a person.
    """
    stable = live.stable
    live_origin = PublishOrigin.from_header(stable.origin) if origin else None
    if marker := find_base_marker(source, stable.namespace):
        is_same_copy = (
            stable.author == author
            and marker == find_base_marker(stable.source, stable.namespace)
            and live_origin in (None, origin)
        )
        if not is_same_copy:
            check_base(session, stable.namespace, live, marker.version)
    elif stable.author != author or (origin and live_origin and origin.account != live_origin.account):
        message = (
            Message(
                "The live version %(live)d is by %(author)s (%(reason)s). "
                "Name it as the base, or force the publish.",
                live=stable.number,
                author=stable.author,
                reason=stable.reason,
            )
            if stable.author != author
            else Message(
                "Someone else published the live version %(live)d with this token (%(reason)s). "
                "Name it as the base, or force the publish.",
                live=stable.number,
                reason=stable.reason,
            )
        )
        raise ConflictError("other_author", message, live=VersionView.model_validate(stable))
