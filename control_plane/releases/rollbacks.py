"""The choice of a rollback's target, and the checks that keep a rollback from being repeated or undone."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cache, lru_cache
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session, undefer

from control_plane.common.errors import ConflictError, Message
from control_plane.db.engine import get_utc_now
from control_plane.releases import release_log
from control_plane.releases.fleet_facts import BoundProvidersQuery
from control_plane.releases.release_log import LiveRelease, ReleaseView
from control_plane.releases.tables import ReleaseAction, ReleaseRow
from control_plane.versions import store
from control_plane.versions.changes import ConfigChange, ConfigIndex
from control_plane.versions.store import VersionView
from control_plane.versions.tables import Version, VersionStanding
from runtime_agent.rules import Config
from runtime_agent.rules.ruleset import compile_rules

# For this long after a rollback, another with no explicit target is taken to be a duplicate of it.
DUPLICATE_WINDOW = timedelta(hours=1)
_MAX_SEARCHED_VERSIONS = 100
_RECENT_VERSIONS_QUERY = (
    sa.select(Version)
    .where(Version.namespace == sa.bindparam("namespace"))
    .order_by(Version.number.desc())
    .limit(_MAX_SEARCHED_VERSIONS)
)
_ROLLED_BACK_CONFIGS_QUERY = sa.select(Version.config).where(
    Version.namespace == sa.bindparam("namespace"),
    Version.standing == VersionStanding.ROLLED_BACK,
    Version.number.in_(_RECENT_VERSIONS_QUERY.with_only_columns(Version.number).correlate(None)),
)


class RevertedChanges(NamedTuple):
    """The changes of a draft that `rollback` took out of service, along with the version `version`."""

    version: int
    rollback: ReleaseView
    changes: list[ConfigChange]

    def to_message(self) -> Message:
        """Return the sentence that names the rollback."""
        author, reason = self.rollback.author, self.rollback.reason or Message("no reason given")
        if self.rollback.ended_shadow:
            return Message(
                "This brings back changes of version %(number)d, whose shadow run %(author)s ended "
                "(%(reason)s).",
                number=self.version,
                author=author,
                reason=reason,
            )
        return Message(
            "This brings back changes of version %(number)d, which %(author)s rolled back (%(reason)s).",
            number=self.version,
            author=author,
            reason=reason,
        )


def find_previous_version(
    session: Session, live: LiveRelease, get_bound_providers: BoundProvidersQuery | None
) -> Version | None:
    """Return the version that serves all traffic after a rollback with no explicit target, or None.

    A version that no reporting service can serve is passed over, unless that leaves none.
    """
    if live.canary:
        return live.stable
    previous = candidate = store.find_previous_stable(session, live.stable, with_config=True)
    if previous is None or get_bound_providers is None or not _adds_provider(live.stable, previous):
        return previous
    bindings = set(get_bound_providers(session, live.stable.namespace).values())
    for _ in range(_MAX_SEARCHED_VERSIONS):
        if candidate is None or not bindings:
            break
        if any(map(store.load_version_config(candidate).rules.can_serve_with, bindings)):
            return candidate
        candidate = store.find_previous_stable(session, candidate, with_config=True)
    return previous


def get_explicit_target(session: Session, live: LiveRelease, number: int) -> Version:
    """Return the version `number`. Raises ConflictError unless it is on the stack of stable versions."""
    target = store.get_version(session, live.stable.namespace, number)
    if target.standing != VersionStanding.STABLE:
        raise ConflictError(
            "publish_required",
            Message(
                "Version %(number)d was never stable, or was rolled back. Going to it is a publish.",
                number=number,
            ),
            live=VersionView.model_validate(live.stable),
        )
    return target


def iter_binding_warnings(
    session: Session, live: LiveRelease, target: Version, get_bound_providers: BoundProvidersQuery | None
) -> Iterator[Message]:
    """Yield a warning if a reporting service has not bound a provider that `target` brings back."""
    if get_bound_providers is None or not _adds_provider(live.stable, target):
        return
    required = store.load_version_config(target).rules.get_used_providers()
    for service, providers in get_bound_providers(session, target.namespace).items():
        if missing := required - providers:
            yield Message(
                "The service %(service)s has not bound %(providers)s, which version %(number)d uses.",
                service=service,
                providers=", ".join(sorted(missing)),
                number=target.number,
            )


def find_recent_rollback(session: Session, live: LiveRelease) -> ReleaseRow | None:
    """Return the rollback that made the live versions live, if it is within DUPLICATE_WINDOW."""
    release: ReleaseRow | None = live.release
    if live.release.model is not None:
        release = release_log.find_latest_release(session, live.stable.namespace, ReleaseRow.model.is_(None))
    if release is None or release.action != ReleaseAction.ROLLBACK:
        return None
    return release if abs(get_utc_now() - release.created_at) < DUPLICATE_WINDOW else None


def check_not_duplicate(session: Session, live: LiveRelease, next_target: Version | None) -> None:
    """Raise ConflictError if a recent rollback made the live version live."""
    if rollback := find_recent_rollback(session, live):
        raise ConflictError(
            "stale_release",
            Message(
                "Nothing was changed, and version %(number)d stays: %(author)s has already %(action)s "
                "(%(reason)s).",
                number=live.stable.number,
                author=rollback.author,
                action=Message("ended the shadow run") if rollback.ended_shadow else Message("rolled back"),
                reason=rollback.reason or Message("no reason given"),
            ),
            release=ReleaseView.model_validate(rollback),
            rollback_to=next_target.number if next_target else None,
        )


def find_reverted_changes(
    session: Session, live: LiveRelease | None, draft: Config
) -> RevertedChanges | None:
    """Return the changes from `live` to `draft` that a rollback reverted, or None if there are none.

    A change no longer counts once a later stable version has had it.
    """
    if live is None:
        return None
    parameters = {"namespace": live.stable.namespace}
    rolled_back_configs = session.scalars(_ROLLED_BACK_CONFIGS_QUERY, parameters).all()
    if not rolled_back_configs:
        return None
    draft_index = ConfigIndex(draft.data)
    common_routes = draft_index.routes.keys() & ConfigIndex(store.decode_config_data(live.stable)).routes
    changes = [change for change in store.diff_against_base(live.stable, draft) if change.field != "note"]
    draft_values = [draft_index.get_value(change, common_routes) for change in changes]

    @cache
    def find_present(encoded_config: str) -> set[int]:
        """Return the indexes of the `changes` that the config has."""
        config_index = ConfigIndex(msgspec.json.decode(encoded_config))
        return {
            index
            for index, change in enumerate(changes)
            if config_index.get_value(change, common_routes) == draft_values[index]
        }

    if not any(map(find_present, rolled_back_configs)):
        return None
    pending = set(range(len(changes)))
    for version in session.scalars(_RECENT_VERSIONS_QUERY.options(undefer(Version.config)), parameters).all():
        if not (present := pending & find_present(version.config)):
            continue
        if version.standing == VersionStanding.STABLE:
            pending -= present
        elif (
            rollback := find_ending_release(session, version)
        ) and rollback.action == ReleaseAction.ROLLBACK:
            restored = store.get_version(session, version.namespace, rollback.stable_version)
            if reverted := [changes[index] for index in sorted(present - find_present(restored.config))]:
                return RevertedChanges(version.number, ReleaseView.model_validate(rollback), reverted)
    return None


def check_not_reverted(session: Session, live: LiveRelease | None, draft: Config) -> None:
    """Raise ConflictError if `draft` brings back a change that a rollback reverted."""
    if reverted := find_reverted_changes(session, live, draft):
        raise ConflictError(
            "rolled_back_change",
            Message("Nothing was published. %(cause)s", cause=reverted.to_message()),
            release=reverted.rollback,
            changes=reverted.changes,
        )


def _adds_provider(live: Version, target: Version) -> bool:
    return not _get_used_providers(target.config) <= _get_used_providers(live.config)


@lru_cache(maxsize=64)
def _get_used_providers(encoded_config: str) -> set[str]:
    return compile_rules(msgspec.json.decode(encoded_config)).get_used_providers()


def find_ending_release(session: Session, version: Version) -> ReleaseRow | None:
    """Return the rollback, publish or adoption that ended `version`, whose standing is `rolled_back`."""
    query = sa.select(ReleaseRow).where(ReleaseRow.namespace == version.namespace)
    was_stable = session.scalar(query.where(ReleaseRow.stable_version == version.number).limit(1))
    ends_version = (
        ReleaseRow.stable_version < version.number
        if was_stable
        else ReleaseRow.canary_version.is_distinct_from(version.number)
    )
    first = was_stable or session.scalar(query.where(ReleaseRow.canary_version == version.number).limit(1))
    return first and session.scalar(
        query.where(ReleaseRow.sequence > first.sequence, ends_version).order_by(ReleaseRow.sequence).limit(1)
    )
