"""Views for the version history, a single version, the diff between two versions and a rollback's preview."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple

from flask import flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy.orm import Session

from control_plane.access.permissions import Permission
from control_plane.common.errors import InvalidInputError, Message
from control_plane.console import forms
from control_plane.console.blueprint import NAVIGATION_TABS, NavigationTab, console
from control_plane.console.errors import flash_client_errors
from control_plane.console.localization import gettext
from control_plane.guard import rollouts
from control_plane.releases import plans, release_log, rollbacks
from control_plane.releases.release_log import ReleaseView
from control_plane.releases.rollback_effects import compute_rollback_effect
from control_plane.request_context import get_control_plane, require_access
from control_plane.telemetry import fleet
from control_plane.versions import store
from control_plane.versions.changes import ConfigChange
from control_plane.versions.renames import pair_renames, sort_for_summary
from control_plane.versions.store import VersionView
from control_plane.versions.tables import Version, VersionStanding
from control_plane.versions.text_diff import diff_side_by_side

NAVIGATION_TABS.append(NavigationTab(50, Message("History"), "console.show_history"))
console.add_app_template_filter(pair_renames)

_PAGE_SIZE = 30
_DOCUMENTS: dict[str, Literal["models", "rules"]] = {"models": "models", "rules": "rules"}


class _HistoryEntry(NamedTuple):
    version: VersionView
    changes: list[ConfigChange]
    ended_by: ReleaseView | None


@console.get("/n/<namespace>/history")
@require_access(Permission.VIEW)
def show_history(namespace: str) -> ResponseReturnValue:
    """Render a filtered page of versions and, if `at` is given, the release that was live at that time."""
    status, timestamp = get_control_plane().get_status(namespace), _parse_timestamp_arg()
    name = request.args.get("rule", "").strip()
    with get_control_plane().database.begin_read() as session:
        versions = store.list_versions(
            session,
            namespace,
            before=forms.parse_optional_int(request.args, "before"),
            limit=_PAGE_SIZE + 1,
            author=request.args.get("author"),
            document=_DOCUMENTS.get(request.args.get("document", "")),
            name=name,
        )
        return render_template(
            "history.html",
            status=status,
            entries=[_build_entry(session, namespace, view, name) for view in versions[:_PAGE_SIZE]],
            has_more=len(versions) > _PAGE_SIZE,
            authors=store.list_authors(session, namespace),
            timestamp=timestamp,
            release_at_timestamp=release_log.get_release_at(session, namespace, timestamp)
            if timestamp
            else None,
        )


@console.get("/n/<namespace>/versions/<int:number>")
@require_access(Permission.VIEW)
def show_version(namespace: str, number: int) -> ResponseReturnValue:
    """Render a version with its diff against its base and its rollout outcome."""
    status = get_control_plane().get_status(namespace)
    with get_control_plane().database.begin_read() as session:
        version = store.get_version(session, namespace, number)
        version_detail, ended_by = store.build_version_detail(version), _find_ending_release(session, version)
        rows = (
            diff_side_by_side(
                store.get_version(session, namespace, version_detail.base).source, version_detail.source
            )
            if version_detail.base
            else []
        )
        rollout = rollouts.find_rollout(session, namespace, number)
    return render_template(
        "version.html", status=status, version=version_detail, rows=rows, rollout=rollout, ended_by=ended_by
    )


@console.get("/n/<namespace>/versions/<int:number>/rollback")
@require_access(Permission.VIEW)
def confirm_rollback(namespace: str, number: int) -> ResponseReturnValue:
    """Render what a rollback to the version `number` would undo, with the form that performs it."""
    status = get_control_plane().get_status(namespace)
    with flash_client_errors(), get_control_plane().database.begin_read() as session:
        live = release_log.require_live_release(session, namespace)
        target = rollbacks.get_explicit_target(session, live, number)
        effect = compute_rollback_effect(session, live, number)
        if effect.versions:
            return render_template(
                "confirm_rollback.html",
                status=status,
                sequence=live.release.sequence,
                target=target,
                effect=effect,
                rows=diff_side_by_side(
                    store.get_version(session, namespace, effect.source).source, target.source
                ),
                warnings=plans.list_rollback_warnings(session, live, target, fleet.get_bound_providers),
            )
        flash(gettext("Version %(number)d takes all traffic.", number=number), "info")
    return redirect(url_for("console.show_history", namespace=namespace))


@console.get("/n/<namespace>/compare")
@require_access(Permission.VIEW)
def compare_versions(namespace: str) -> ResponseReturnValue:
    """Render the diff between the versions in the query parameters `from` and `to`."""
    numbers = [forms.parse_int(request.args, side) for side in ("from", "to")]
    with get_control_plane().database.begin_read() as session:
        before, after = (store.get_version(session, namespace, number) for number in numbers)
        return render_template(
            "compare.html",
            before=before,
            after=after,
            changes=store.diff_versions(session, namespace, *numbers),
            rows=diff_side_by_side(before.source, after.source),
        )


def _build_entry(session: Session, namespace: str, view: VersionView, name: str) -> _HistoryEntry:
    """Load the changes of the version `view`, with those that match the search for `name` first."""
    version = store.get_version(session, namespace, view.number)
    changes = sort_for_summary(store.decode_changes(version)) if view.base else []
    changes.sort(key=lambda change: not store.is_change_named(change, name))
    return _HistoryEntry(view, changes, _find_ending_release(session, version))


def _find_ending_release(session: Session, version: Version) -> ReleaseView | None:
    if version.standing != VersionStanding.ROLLED_BACK:
        return None
    release = rollbacks.find_ending_release(session, version)
    return (
        rollouts.restore_reason(session, version.namespace, ReleaseView.model_validate(release))
        if release
        else None
    )


def _parse_timestamp_arg() -> datetime | None:
    """Parse `at`. A whole second means its end, since pages display times truncated to seconds."""
    if not (text := request.args.get("at")):
        return None
    try:
        timestamp = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        microsecond = timestamp.microsecond or 999_999
        return timestamp.replace(microsecond=microsecond, tzinfo=timestamp.tzinfo or UTC).astimezone(UTC)
    except ValueError, OverflowError:
        raise InvalidInputError(
            "invalid_time",
            Message(
                "The time must have the form 2027-01-31 14:30, got %(value)s.", value=forms.quote_input(text)
            ),
        ) from None
