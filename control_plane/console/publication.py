"""Views that review a draft, and publish or propose it.

Each POST stores the form and redirects to the review's own URL, so a reload or Back never submits it again.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

from flask import flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import ValidationError
from sqlalchemy.orm import Session

from control_plane.access.permissions import Permission
from control_plane.analysis.stats.forecast import DEFAULT_PERCENT
from control_plane.analysis.stats.metrics import Tolerances
from control_plane.analysis.stats.stages import parse_stages
from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.console import forms
from control_plane.console.blueprint import console
from control_plane.console.editor import parse_draft_form, render_editor
from control_plane.console.errors import flash_client_errors
from control_plane.console.localization import gettext
from control_plane.console.overview import flash_outcome
from control_plane.drafts import review_forms
from control_plane.drafts import store as drafts
from control_plane.drafts.diagnostics import parse_draft
from control_plane.drafts.review import review_draft
from control_plane.drafts.shadow_plan import add_shadow_stage
from control_plane.releases import checks, release_log, rollbacks
from control_plane.releases.guard_settings import GuardSettings
from control_plane.releases.plans import Publication, ReviewedState
from control_plane.releases.shadow_settings import ShadowOptions
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.versions.draft import Draft
from control_plane.versions.text_diff import diff_side_by_side
from runtime_agent.errors import ConfigError

# The confirmations `reapply` and `end_canary` are absent: each review asks for them again.
_ENTRY_NAMES = (
    "reason",
    "percent",
    "stages",
    "guard",
    *(field.name for field in fields(Tolerances)),
    *(f"shadow_{name}" for name in ShadowOptions.model_fields),
)
_MAX_ENTRY_LENGTH = 2 * checks.MAX_REASON_LENGTH


@console.post("/n/<namespace>/review")
@require_access(Permission.PUBLISH)
def show_review(namespace: str) -> ResponseReturnValue:
    """Store the posted draft and redirect to its review. Render the editor if it cannot be reviewed."""
    draft_fields = parse_draft_form()
    try:
        _load_reviewable_draft(namespace, **draft_fields)
    except (ConfigError, ConflictError) as error:
        return _render_editor_with_error(namespace, **draft_fields, error=error)
    with get_control_plane().database.begin_write() as session:
        form = review_forms.save_review_form(
            session, namespace, get_actor().name, **draft_fields, entries=None
        )
        if form.entries.get("reason"):
            flash(gettext("The form has what you entered in your last review."), "info")
        return redirect(url_for("console.show_stored_review", namespace=namespace, tag=form.tag))


@console.get("/n/<namespace>/drafts/<tag>/review")
@require_access(Permission.PUBLISH)
def show_stored_review(namespace: str, tag: str) -> ResponseReturnValue:
    """Render the review of the draft `tag`, with what the user has entered in its form."""
    with get_control_plane().database.begin_read() as session:
        form = review_forms.find_review_form(session, namespace, get_actor().name, tag)
        if form is None or form.is_submitted:
            return render_template("review_closed.html", is_submitted=form is not None), 200 if form else 404
        source, base, entries = form.source, form.base, form.entries
    try:
        draft = _load_reviewable_draft(namespace, source, base)
    except (ConfigError, ConflictError) as error:
        return _render_editor_with_error(namespace, source, base, error)
    status = get_control_plane().get_status(namespace)
    with get_control_plane().database.begin_read() as session:
        live = release_log.get_live_release(session, namespace)
        reverted = rollbacks.find_reverted_changes(session, live, draft.config)
        review_context = _build_entered_review_context(session, namespace, draft, entries)
    return render_template(
        "review.html",
        status=status,
        tag=tag,
        source=source,
        base=base,
        entries=entries,
        reverted=reverted,
        tolerances=Tolerances().get_enabled(),
        **review_context,
    )


@console.post("/n/<namespace>/drafts/<tag>/entries")
@require_access(Permission.PUBLISH)
def save_review_entries(namespace: str, tag: str) -> ResponseReturnValue:
    """Store what the user has entered in the review of the draft `tag`."""
    with get_control_plane().database.begin_write() as session:
        if form := review_forms.find_review_form(session, namespace, get_actor().name, tag):
            form.entries = form.entries | _parse_entries()
    return "", 204


@console.post("/n/<namespace>/review/leave")
@require_access(Permission.PUBLISH)
def leave_review(namespace: str) -> ResponseReturnValue:
    """Store what the user has entered, and return to the editor with the reviewed draft."""
    with get_control_plane().database.begin_write() as session:
        form = review_forms.save_review_form(
            session, namespace, get_actor().name, **parse_draft_form(), entries=_parse_entries()
        )
        saved = drafts.get_current_draft(session, namespace, get_actor().name)
        is_saved = saved is not None and (saved.source, saved.base) == (form.source, form.base)
    # 307 posts the draft on to the editor, which asks before it replaces another saved draft.
    return redirect(url_for("console.edit_draft", namespace=namespace), 303 if is_saved else 307)


@console.post("/n/<namespace>/publish")
@require_access(Permission.PUBLISH)
def publish_draft(namespace: str) -> ResponseReturnValue:
    """Publish or propose the posted draft. On an error, return to the review or the editor."""
    draft_fields = parse_draft_form()
    with get_control_plane().database.begin_write() as session:
        tag = review_forms.save_review_form(
            session, namespace, get_actor().name, **draft_fields, entries=_parse_entries()
        ).tag
    # The review's URL renders the editor for an invalid draft or a stale base, which explains either.
    with suppress(ConfigError), flash_client_errors(ignored_code="stale_base"):
        publication = _build_publication(namespace, **draft_fields)
        flash_outcome(get_control_plane().releases.publish_config(namespace, publication, get_actor().person))
        with get_control_plane().database.begin_write() as session:
            if form := review_forms.find_review_form(session, namespace, get_actor().name, tag):
                form.is_submitted, form.source = True, ""
        return redirect(url_for("console.show_overview", namespace=namespace))
    return redirect(url_for("console.show_stored_review", namespace=namespace, tag=tag))


def build_review_context(session: Session, namespace: str, draft: Draft, **options: Any) -> dict[str, Any]:
    """Return the template variables of review_findings.html. `options` are those of `review_draft`."""
    live = release_log.get_live_release(session, namespace)
    rows = diff_side_by_side(live.stable.source if live else "", draft.source)
    return {"review": review_draft(session, namespace, draft, **options), "rows": rows}


def _build_entered_review_context(
    session: Session, namespace: str, draft: Draft, entries: Mapping[str, str]
) -> dict[str, Any]:
    """Review `draft` with the share, tolerances and shadow in `entries`. An invalid one takes its default."""
    options: dict[str, Any] = {"canary_percent": DEFAULT_PERCENT}
    with suppress(InvalidInputError):
        options["canary_percent"] = checks.validate_canary_percent(forms.parse_percent(entries, "percent"))
    with suppress(InvalidInputError, ValueError):
        options["tolerances"] = Tolerances(**_parse_tolerances(entries))
    with suppress(InvalidInputError):  # the judge may have left the draft
        return build_review_context(
            session, namespace, draft, shadow_options=_parse_shadow_options(entries), **options
        )
    return build_review_context(session, namespace, draft, **options)


def _load_draft(source: str) -> Draft:
    """Return `source` as a draft, reusing the editor's cached parse. Raises ConfigError if it is invalid."""
    parsed = parse_draft(source)
    if parsed.config is None:
        raise ConfigError(parsed.problems)
    return Draft(parsed.text, parsed.config)


def _load_reviewable_draft(namespace: str, source: str, base: int) -> Draft:
    """Parse `source`. Raises ConfigError if it is invalid, and ConflictError if `base` is stale."""
    draft = _load_draft(source)
    with get_control_plane().database.begin_read() as session:
        checks.check_base(session, namespace, release_log.get_live_release(session, namespace), base)
    return draft


def _render_editor_with_error(
    namespace: str, source: str, base: int, error: ConfigError | ConflictError
) -> ResponseReturnValue:
    if isinstance(error, ConfigError):
        return render_editor(namespace, source, base, problems=error.problems), 422
    return render_editor(namespace, source, base, conflict=error), 409


def _build_publication(namespace: str, source: str, base: int) -> Publication:
    form = request.form
    guard, has_shadow = (
        _parse_guard_settings() if form["to"] in ("canary", "shadow") else (GuardSettings(), False)
    )
    is_canary = form["to"] == "canary" and not has_shadow
    publication = Publication(
        _load_draft(source),
        get_actor().name,
        form["reason"],
        base=base,
        reapply="reapply" in form,
        end_canary="end_canary" in form,
        canary_percent=forms.parse_percent(form, "percent") if is_canary else None,
        guard=guard,
        comments=True,
        reviewed=ReviewedState("needs_approval" in form, forms.parse_optional_int(form, "reviewed_canary")),
    )
    if has_shadow:
        with get_control_plane().database.begin_read() as session:
            publication = add_shadow_stage(session, namespace, publication, _parse_shadow_options(form))
        _check_judge_reviewed(publication)
    return publication


def _check_judge_reviewed(publication: Publication) -> None:
    """Raise ConflictError if the judge has a warning that the review did not show."""
    if (
        publication.shadow
        and publication.warnings
        and publication.shadow.judge != request.form.get("reviewed_judge")
    ):
        message = Message("Nothing was published. Read the warning about this judge, then start it again.")
        raise ConflictError("judge_not_reviewed", message)


def _parse_entries() -> dict[str, str]:
    entries = {name: request.form[name][:_MAX_ENTRY_LENGTH] for name in _ENTRY_NAMES if name in request.form}
    # A browser omits an unchecked box.
    return {"guard": ""} | entries if "percent" in entries else entries


def _parse_shadow_options(form: Mapping[str, str]) -> ShadowOptions:
    return forms.parse_model(
        ShadowOptions, {name: form.get(f"shadow_{name}", "") for name in ShadowOptions.model_fields}
    )


def _parse_tolerances(form: Mapping[str, str]) -> dict[str, float | None]:
    """Return the tolerances in `form` as fractions. An empty field turns its metric off."""
    return {
        name: forms.parse_percent(form, name) / 100 if form[name] else None
        for name in Tolerances().get_enabled()
        if name in form
    }


def _parse_guard_settings() -> tuple[GuardSettings, bool]:
    """Return the posted settings, and whether the rollout starts with a shadow run."""
    form = request.form
    tolerances = _parse_tolerances(form)
    try:
        has_shadow, stages = parse_stages(form.get("stages", ""))
        guard = GuardSettings.model_validate(
            {"enabled": "guard" in form, "tolerances": tolerances, "stages": stages}
        )
    except ValueError as error:
        cause = (
            error.errors()[0]["msg"].removeprefix("Value error, ")
            if isinstance(error, ValidationError)
            else error
        )
        raise InvalidInputError(
            "invalid_guard", Message("The guard's settings are invalid: %(cause)s", cause=cause)
        ) from None
    return guard, has_shadow or form["to"] == "shadow"
