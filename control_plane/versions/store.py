"""Storage and queries for config versions."""

from datetime import datetime
from functools import lru_cache
from itertools import islice
from typing import Annotated, Any, Literal

import msgspec
import sqlalchemy as sa
from pydantic import BeforeValidator, TypeAdapter
from sqlalchemy.orm import Session, undefer

from control_plane.common.errors import Message, NotFoundError
from control_plane.common.views import View
from control_plane.namespaces import Namespace
from control_plane.versions.changes import ConfigChange, diff_configs
from control_plane.versions.renames import sort_for_summary
from control_plane.versions.tables import Version, VersionStanding
from runtime_agent.rules import Config

_CHANGES_ADAPTER = TypeAdapter(list[ConfigChange])
_MAX_SUMMARY_CHANGES = 3
_MAX_SUMMARY_SENTENCE_LENGTH = 300
_EXCLUDE_SENTENCES = {"__all__": {"sentence"}}

# Built once: these queries are on the rollback path, and building one costs more than running it.
_NAMESPACE_QUERY = sa.select(Version).where(Version.namespace == sa.bindparam("namespace"))
_VERSION_WITH_CONFIG_QUERY = _NAMESPACE_QUERY.where(Version.number == sa.bindparam("number")).options(
    undefer(Version.config)
)
_STABLE_QUERY = _NAMESPACE_QUERY.where(Version.standing == VersionStanding.STABLE)
_PREVIOUS_STABLE_QUERY = (
    _STABLE_QUERY.where(Version.number < sa.bindparam("number")).order_by(Version.number.desc()).limit(1)
)
_PREVIOUS_STABLE_WITH_CONFIG_QUERY = _PREVIOUS_STABLE_QUERY.options(undefer(Version.config))
_SUPERSEDED_QUERIES = (
    _NAMESPACE_QUERY.where(Version.standing == VersionStanding.CANARY),
    _STABLE_QUERY.where(Version.number > sa.bindparam("number")),
)


class ChangeSummary(View):
    """A version's first few changes, without the values of subjects that were added or removed whole."""

    changes: list[ConfigChange]
    more: int


def _parse_stored_summary(value: object) -> object:
    return ChangeSummary.model_validate_json(value) if isinstance(value, str) else value


class VersionView(View):
    """A version's metadata."""

    number: int
    standing: VersionStanding
    """A rollback can return to any `stable` version. The one with the highest number is live."""
    hash: str
    author: str
    approved_by: str | None
    reason: str
    created_at: datetime
    base: int | None
    """The version that was live when this one was published."""
    summary: Annotated[ChangeSummary, BeforeValidator(_parse_stored_summary)]


class VersionDetail(VersionView):
    """A version with its source text, config and changes."""

    source: str
    """The text as it was published, with its comments."""
    config: dict[str, Any]
    changes: list[ConfigChange]
    """The differences from `base`."""


def add_version(
    session: Session,
    namespace: Namespace,
    config: Config,
    *,
    source: str,
    base: Version | None,
    standing: VersionStanding,
    author: str,
    reason: str,
    approved_by: str | None = None,
    number: int | None = None,
    origin: str | None = None,
) -> Version:
    """Store a version with its diff against `base`. `number` defaults to the namespace's next number."""
    changes = diff_against_base(base, config)
    number = number or namespace.last_version + 1
    namespace.last_version = max(namespace.last_version, number)
    version = Version(
        namespace=namespace.name,
        number=number,
        standing=standing,
        hash=config.hash,
        author=author,
        approved_by=approved_by,
        reason=reason,
        base=base.number if base else None,
        summary=_encode_summary(sort_for_summary(changes) if base else []),
        changes_models=any(change.subject == "model" for change in changes),
        changes_rules=any(change.subject != "model" for change in changes),
        changes=_CHANGES_ADAPTER.dump_json(changes, exclude=_EXCLUDE_SENTENCES).decode(),
        config=msgspec.json.encode(config.data).decode(),
        source=source,
        origin=origin,
    )
    session.add(version)
    session.flush()
    return version


def diff_against_base(base: Version | None, config: Config) -> list[ConfigChange]:
    """Return the changes from `base` to `config`.

    Recent results are cached, so a caller can compute the diff before it begins a write transaction.
    """
    return _diff_encoded_configs(base.config if base else "{}", msgspec.json.encode(config.data))


@lru_cache(maxsize=8)
def _diff_encoded_configs(before: str, after: bytes) -> list[ConfigChange]:
    return diff_configs(msgspec.json.decode(before), msgspec.json.decode(after))


def get_version(session: Session, namespace: str, number: int) -> Version:
    """Return a version by number, or raise NotFoundError."""
    version = session.get(Version, (namespace, number)) if 0 < number < 2**31 else None
    if version is None:
        raise NotFoundError(
            "no_version",
            Message("%(namespace)s has no version %(number)d.", namespace=namespace, number=number),
        )
    return version


def get_released_version(session: Session, namespace: str, number: int) -> Version:
    """Return a version that a release references, with its config loaded by the same query."""
    return session.scalars(_VERSION_WITH_CONFIG_QUERY, {"namespace": namespace, "number": number}).one()


def decode_config_data(version: Version | None) -> dict[str, Any]:
    """Return the version's config as JSON data, or an empty dict if `version` is None."""
    return msgspec.json.decode(version.config, type=dict) if version else {}


def decode_changes(version: Version) -> list[ConfigChange]:
    """Return the stored differences of the version from its base."""
    return _CHANGES_ADAPTER.validate_json(version.changes)


def load_version_config(version: Version) -> Config:
    """Return the version's Config, without validating it again."""
    return Config(decode_config_data(version), version.hash)


def build_version_detail(version: Version) -> VersionDetail:
    """Return the detailed view of a version."""
    return VersionDetail(
        **dict(VersionView.model_validate(version)),
        source=version.source,
        config=decode_config_data(version),
        changes=decode_changes(version),
    )


def diff_versions(session: Session, namespace: str, before: int, after: int) -> list[ConfigChange]:
    """Return the changes between the versions numbered `before` and `after`."""
    old, new = (get_version(session, namespace, number) for number in (before, after))
    return _diff_encoded_configs(old.config, new.config.encode())


def list_versions(
    session: Session,
    namespace: str,
    *,
    before: int | None = None,
    limit: int = 50,
    author: str | None = None,
    document: Literal["models", "rules"] | None = None,
    name: str | None = None,
) -> list[VersionView]:
    """Return versions numbered below `before`, newest first.

    `author` selects that author's versions, and `document` selects those that changed the models or the
    rules. `name` selects those with a change that `is_change_named` accepts.
    """
    query = sa.select(Version).where(Version.namespace == namespace).order_by(Version.number.desc())
    if before is not None:
        query = query.where(Version.number < before)
    if author:
        query = query.where(Version.author == author)
    if document:
        query = query.where(Version.changes_models if document == "models" else Version.changes_rules)
    if not name:
        return [VersionView.model_validate(version) for version in session.scalars(query.limit(limit))]
    # SQL finds the text anywhere in the encoded changes, so each candidate is checked again.
    has_text = Version.changes.icontains(msgspec.json.encode(name).decode()[1:-1], autoescape=True)
    candidates = session.scalars(query.where(has_text)).all()
    matches = (
        version
        for version in candidates
        if any(is_change_named(change, name) for change in decode_changes(version))
    )
    return [VersionView.model_validate(version) for version in islice(matches, limit)]


def is_change_named(change: ConfigChange, name: str) -> bool:
    """Return whether the name of the changed route, model or setting contains `name`, in any letter case."""
    return name.casefold() in change.name.casefold()


def list_authors(session: Session, namespace: str) -> list[str]:
    """Return the distinct authors of the namespace's versions, sorted."""
    query = sa.select(Version.author).where(Version.namespace == namespace).distinct()
    return list(session.scalars(query.order_by(Version.author)))


def find_previous_stable(session: Session, version: Version, *, with_config: bool = False) -> Version | None:
    """Return the stable version before `version`, or None. `with_config` loads its config eagerly."""
    query = _PREVIOUS_STABLE_WITH_CONFIG_QUERY if with_config else _PREVIOUS_STABLE_QUERY
    return session.scalar(query, {"namespace": version.namespace, "number": version.number})


def update_standings(session: Session, stable: Version, canary: Version | None) -> None:
    """Mark `stable` and `canary` as live, and any other canary or newer stable version as rolled back."""
    stable.standing = VersionStanding.STABLE
    for query in _SUPERSEDED_QUERIES:
        for version in session.scalars(query, {"namespace": stable.namespace, "number": stable.number}):
            version.standing = VersionStanding.CANARY if version is canary else VersionStanding.ROLLED_BACK


def _encode_summary(changes: list[ConfigChange]) -> str:
    summarized = [
        change.model_copy(update={"before": None, "after": None}) if change.is_whole else change
        for change in changes[:_MAX_SUMMARY_CHANGES]
        if len(change.sentence) <= _MAX_SUMMARY_SENTENCE_LENGTH
    ]
    summary = ChangeSummary(changes=summarized, more=len(changes) - len(summarized))
    return summary.model_dump_json(exclude={"changes": _EXCLUDE_SENTENCES})
