"""The append-only release log in SQL, and the encoding of a release for etcd."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane import audit
from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.common.views import View
from control_plane.db.engine import get_utc_now
from control_plane.namespaces import Namespace
from control_plane.releases.legacy_config import build_legacy_config
from control_plane.releases.sequences import compute_next_sequence
from control_plane.releases.shadow_settings import ShadowSettings
from control_plane.releases.tables import ReleaseAction, ReleaseRow
from control_plane.versions import store
from control_plane.versions.tables import Version
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.release import MAX_RELEASE_BYTES, RELEASE_FORMAT
from runtime_agent.rules.config import Config, compute_content_hash

# Agents of release 0.1.0 apply a release with the action "rollback" even if they refused its stable version.
_WIRE_ACTIONS = {ReleaseAction.ROLLBACK: "revert"}


class ReleaseView(View):
    """An entry in a namespace's release log."""

    sequence: int
    """Orders and identifies releases. Pass it as `expect`."""
    action: ReleaseAction
    author: str
    reason: str
    created_at: datetime
    stable_version: int
    canary_version: int | None
    canary_percent: float | None
    model: str | None = None
    """The model that this release disabled or enabled."""
    shadow: ShadowSettings | None = None
    """Set if `canary_version` runs as a shadow. It serves nobody, so `canary_percent` is 0."""
    ended_shadow: int | None = None
    """The version whose shadow run this rollback ended. Set only if live traffic did not change."""


class CanaryArm(NamedTuple):
    """A canary version, its traffic percentage, and the salt that assigns keys to it.

    With `shadow`, the version serves nobody and `percent` is 0.
    """

    version: Version
    percent: float
    salt: str
    shadow: ShadowSettings | None = None


class LiveRelease(NamedTuple):
    """A release with the versions that it references."""

    release: ReleaseRow
    stable: Version
    canary: CanaryArm | None

    @property
    def versions(self) -> list[Version]:
        """The stable version, followed by the canary's if there is one."""
        return [self.stable, self.canary.version] if self.canary else [self.stable]

    @property
    def shadow(self) -> ShadowSettings | None:
        """The settings of the running shadow, if there is one."""
        return self.canary.shadow if self.canary else None

    @property
    def disabled_models(self) -> frozenset[str]:
        """The names of the models that neither arm may call."""
        return frozenset(self.release.disabled_models or ())


def _select_newest_first(namespace: str | sa.BindParameter[str]) -> sa.Select[ReleaseRow]:
    return sa.select(ReleaseRow).where(ReleaseRow.namespace == namespace).order_by(ReleaseRow.sequence.desc())


# Built once: each change runs this query several times, and building it costs more than running it.
_LATEST_RELEASE_QUERY = _select_newest_first(sa.bindparam("namespace")).limit(1)
_LAST_RELEASE_TIME_QUERY = sa.select(sa.func.max(ReleaseRow.created_at)).where(
    ReleaseRow.namespace == sa.bindparam("namespace")
)


def get_latest_release(session: Session, namespace: str) -> ReleaseRow | None:
    """Return the release with the highest sequence, or None if nothing is published."""
    return session.scalar(_LATEST_RELEASE_QUERY, {"namespace": namespace})


def get_live_release(session: Session, namespace: str) -> LiveRelease | None:
    """Return the latest release with its versions, or None if nothing is published."""
    release = get_latest_release(session, namespace)
    return resolve_release(session, release) if release else None


def require_live_release(session: Session, namespace: str) -> LiveRelease:
    """Return the latest release with its versions. Raises ConflictError if nothing is published."""
    live = get_live_release(session, namespace)
    if live is None:
        raise ConflictError("no_stable", Message("Nothing has been published here yet."))
    return live


def resolve_release(session: Session, release: ReleaseRow) -> LiveRelease:
    """Load the versions that `release` references."""
    canary = None
    if release.canary_version and release.salt:
        version = store.get_released_version(session, release.namespace, release.canary_version)
        shadow = ShadowSettings.model_validate(release.shadow) if release.shadow else None
        canary = CanaryArm(version, release.canary_percent or 0.0, release.salt, shadow)
    stable = store.get_released_version(session, release.namespace, release.stable_version)
    return LiveRelease(release, stable, canary)


def list_releases(
    session: Session, namespace: str, before: int | None = None, limit: int = 50
) -> list[ReleaseView]:
    """Return up to `limit` releases with a sequence below `before`, newest first."""
    query = _select_newest_first(namespace).limit(limit)
    if before is not None:
        query = query.where(ReleaseRow.sequence < before)
    return [ReleaseView.model_validate(release) for release in session.scalars(query)]


def find_latest_release(
    session: Session, namespace: str, *criteria: sa.ColumnElement[bool]
) -> ReleaseRow | None:
    """Return the release with the highest sequence among those that meet `criteria`, or None."""
    return session.scalar(_select_newest_first(namespace).where(*criteria).limit(1))


def get_release_at(session: Session, namespace: str, timestamp: datetime) -> ReleaseView | None:
    """Return the release that was live at `timestamp`, or None if there was none."""
    release = find_latest_release(session, namespace, ReleaseRow.created_at <= timestamp)
    return ReleaseView.model_validate(release) if release else None


def find_ended_shadow(release: ReleaseRow | None, target: Version) -> int | None:
    """Return the version of the shadow in `release`, if a rollback to `target` would only end that."""
    if release and release.shadow and release.stable_version == target.number:
        return release.canary_version
    return None


def find_ended_shadows(session: Session, namespace: str, numbers: Collection[int]) -> set[int]:
    """Return those of the versions `numbers` whose shadow run a rollback ended."""
    query = sa.select(ReleaseRow.ended_shadow).where(
        ReleaseRow.namespace == namespace, ReleaseRow.ended_shadow.in_(numbers)
    )
    return set(filter(None, session.scalars(query)))


def append_release(
    session: Session,
    namespace: Namespace,
    action: ReleaseAction,
    stable: Version,
    canary: CanaryArm | None,
    *,
    author: str,
    reason: str,
    disabled_models: Collection[str] | None = None,
    model: str | None = None,
    served_sequence: int = 0,
) -> ReleaseRow:
    """Append a release, update the version standings, and record the audit event.

    The caller must hold the namespace's lock. `disabled_models` defaults to those of the previous release.
    `served_sequence` is the highest that an agent serves. Raises InvalidInputError if the encoded release is
    too large for etcd.
    """
    previous = get_latest_release(session, namespace.name)
    highest_sequence = max(previous.sequence if previous else 0, namespace.settled_sequence, served_sequence)
    last_release_at = session.scalar(_LAST_RELEASE_TIME_QUERY, {"namespace": namespace.name})
    if disabled_models is None and previous:
        disabled_models = previous.disabled_models
    release = ReleaseRow(
        namespace=namespace.name,
        sequence=compute_next_sequence(highest_sequence, last_release_at, get_utc_now()),
        action=action,
        author=author,
        reason=reason,
        created_at=get_utc_now(),
        stable_version=stable.number,
        canary_version=canary.version.number if canary else None,
        canary_percent=canary.percent if canary else None,
        salt=canary.salt if canary else None,
        shadow=canary.shadow.model_dump() if canary and canary.shadow else None,
        last_version=namespace.last_version,
        model=model,
        disabled_models=sorted(disabled_models) if disabled_models else None,
        wire_action=_WIRE_ACTIONS.get(action),
        ended_shadow=find_ended_shadow(previous, stable) if action is ReleaseAction.ROLLBACK else None,
    )
    value = encode_release(LiveRelease(release, stable, canary))
    if len(value) > MAX_RELEASE_BYTES:
        raise InvalidInputError(
            "too_large",
            Message(
                "The encoded release must be at most %(limit)d bytes for etcd, got %(size)d.",
                limit=MAX_RELEASE_BYTES,
                size=len(value),
            ),
        )
    release.digest = compute_digest(value)
    store.update_standings(session, stable, canary.version if canary else None)
    session.add(release)
    details = ReleaseView.model_validate(release).model_dump(
        exclude={"action", "author", "created_at"}, exclude_defaults=True
    )
    audit.record_event(session, author, f"release.{action}", namespace.name, **details)
    return release


def encode_release(live: LiveRelease) -> bytes:
    """Encode a release as the JSON value of its etcd key."""
    release, stable, canary = live
    fields: dict[str, Any] = {
        "format": RELEASE_FORMAT,
        "namespace": release.namespace,
        "sequence": release.sequence,
        "action": release.wire_action or release.action,
        "last_version": release.last_version,
        "stable": _serialize_arm(stable),
    }
    # Agents of release 0.1.0 ignore the field "shadow", and so serve stable alone.
    trial_field = "shadow" if live.shadow else "canary"
    if canary:
        fields[trial_field] = {
            "percent": float(canary.percent),
            "salt": canary.salt,
            **(canary.shadow.model_dump() if canary.shadow else {}),
            **_serialize_arm(canary.version),
        }
    if release.disabled_models:
        fields["disabled_models"] = release.disabled_models
        # The variants are left out if they are too large, so that size never prevents disabling a model.
        with suppress(ConfigError):
            variants = {
                arm: fields[arm]
                | _serialize_legacy_variant(version.config, version.hash, live.disabled_models)
                for arm, version in zip(("stable", trial_field), live.versions, strict=False)
            }
            if len(value := msgspec.json.encode(fields | variants)) <= MAX_RELEASE_BYTES:
                return value
    return msgspec.json.encode(fields)


def compute_digest(value: bytes) -> str:
    """Return the SHA-256 hex digest of an encoded release."""
    return sha256(value).hexdigest()


def _serialize_arm(version: Version) -> dict[str, Any]:
    return {"version": version.number, "hash": version.hash, "config": msgspec.Raw(version.config)}


@lru_cache(maxsize=16)  # each agent that is served over HTTP asks for the same release
def _serialize_legacy_variant(
    encoded_config: str, content_hash: str, disabled_models: frozenset[str]
) -> dict[str, Any]:
    config = Config(msgspec.json.decode(encoded_config), content_hash)
    if disabled_models.isdisjoint(config.data["models"]):
        return {}
    data = build_legacy_config(config, disabled_models)
    published = {"hash": content_hash, "config": msgspec.Raw(encoded_config)}
    return {"hash": compute_content_hash(data), "config": data, "published": published}
