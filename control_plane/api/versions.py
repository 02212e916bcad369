"""Reading versions and their differences."""

from typing import Annotated, Literal

from pydantic import Field
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.access.permissions import Permission
from control_plane.api.blueprint import PageQuery, api
from control_plane.common.views import View
from control_plane.releases import release_log
from control_plane.request_context import get_control_plane, require_access
from control_plane.versions import store
from control_plane.versions.changes import ConfigChange
from control_plane.versions.store import VersionDetail, VersionView
from control_plane.versions.tables import VersionStanding


class HistoryQuery(PageQuery):
    """Filters and pagination for the version history."""

    author: Annotated[str, Field(max_length=200)] | None = None
    document: Literal["models", "rules"] | None = None
    """Return only versions that changed this document."""


class HistoryEntry(VersionView):
    """A version's metadata, and how it ended."""

    shadow_ended: bool
    """True if it ran only as a shadow, and that run was ended. It served nobody, though its `standing` is
    `rolled_back`."""


class HistoryDetail(VersionDetail, HistoryEntry):
    """A version with its source text, config and changes, and how it ended."""


class VersionList(View):
    """A page of versions."""

    versions: list[HistoryEntry]


class VersionDiff(View):
    """The changes from version `before` to version `after`."""

    before: int
    after: int
    changes: list[ConfigChange]


@api.get("/namespaces/<namespace>/versions")
@require_access(Permission.VIEW)
@api.input(HistoryQuery, location="query", arg_name="query")
@api.output(VersionList)
def list_versions(namespace: str, query: HistoryQuery) -> VersionList:
    """List versions, newest first"""
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, namespace)
        versions = store.list_versions(session, namespace, **query.model_dump())
        ended = _find_ended_shadows(session, namespace, versions)
    return VersionList(
        versions=[HistoryEntry(**dict(version), shadow_ended=version.number in ended) for version in versions]
    )


@api.get("/namespaces/<namespace>/versions/<int:number>")
@require_access(Permission.VIEW)
@api.output(HistoryDetail)
def get_version(namespace: str, number: int) -> HistoryDetail:
    """Get a version with its config and its diff"""
    with get_control_plane().database.begin_read() as session:
        detail = store.build_version_detail(store.get_version(session, namespace, number))
        ended = _find_ended_shadows(session, namespace, [detail])
    return HistoryDetail(**dict(detail), shadow_ended=number in ended)


@api.get("/namespaces/<namespace>/diff/<int:before>/<int:after>")
@require_access(Permission.VIEW)
@api.output(VersionDiff)
def compare_versions(namespace: str, before: int, after: int) -> VersionDiff:
    """List the changes from one version to another"""
    with get_control_plane().database.begin_read() as session:
        return VersionDiff(
            before=before, after=after, changes=store.diff_versions(session, namespace, before, after)
        )


def _find_ended_shadows(session: Session, namespace: str, versions: list[VersionView]) -> set[int]:
    numbers = [version.number for version in versions if version.standing == VersionStanding.ROLLED_BACK]
    return release_log.find_ended_shadows(session, namespace, numbers) if numbers else set()
