"""What a rollback undoes: the versions that it takes out of service, and the resulting changes."""

from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.releases import release_log
from control_plane.releases.release_log import LiveRelease, ReleaseView
from control_plane.releases.tables import ReleaseAction, ReleaseRow
from control_plane.versions import store
from control_plane.versions.changes import ConfigChange
from control_plane.versions.store import VersionView

_MAX_LISTED_VERSIONS = 100


class RollbackEffect(NamedTuple):
    """The `versions` that a rollback to the version `target` undoes, newest first.

    `changes` lead from the version `source` to `target`. `source` is the stable version, or the canary if
    only that ends.
    """

    source: int
    target: int
    versions: list[VersionView]
    changes: list[ConfigChange]


def compute_rollback_effect(session: Session, live: LiveRelease, target: int) -> RollbackEffect:
    """Return the effect of going from `live` to the stable version `target`."""
    versions, version = [live.canary.version] if live.canary else [], live.stable
    while version.number > target and len(versions) < _MAX_LISTED_VERSIONS:
        versions.append(version)
        if not version.base:
            break
        version = store.get_version(session, version.namespace, version.base)
    source = (live.canary.version if live.canary and live.stable.number == target else live.stable).number
    changes = store.diff_versions(session, live.stable.namespace, source, target)
    return RollbackEffect(source, target, list(map(VersionView.model_validate, versions)), changes)


def find_rollback_effect(session: Session, namespace: str, release: ReleaseView) -> RollbackEffect | None:
    """Return what `release` undid, or None unless it is a rollback that changed live traffic."""
    if release.action != ReleaseAction.ROLLBACK or release.ended_shadow:
        return None
    is_earlier: sa.ColumnElement[bool] = ReleaseRow.sequence < release.sequence
    if not (previous := release_log.find_latest_release(session, namespace, is_earlier)):
        return None
    previous_release = release_log.resolve_release(session, previous)
    return compute_rollback_effect(session, previous_release, release.stable_version)
