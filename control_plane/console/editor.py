"""The editor page, and the JSON endpoints that save and validate its draft."""

from dataclasses import asdict, replace
from importlib import resources
from typing import Any

from babel.dates import format_timedelta
from babel.numbers import format_decimal
from flask import jsonify, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import generate_csrf
from jinja2.utils import htmlsafe_json_dumps
from pydantic import TypeAdapter, ValidationError
from sqlalchemy.orm import Session

from control_plane import namespaces
from control_plane.access.permissions import Permission
from control_plane.analysis.list_prices import LIST_CURRENCY, find_list_price
from control_plane.common.config_patch import format_inline_value
from control_plane.common.errors import ConflictError, InvalidInputError, Message
from control_plane.console import forms
from control_plane.console.blueprint import NAVIGATION_TABS, NavigationTab, console, list_visible_namespaces
from control_plane.console.localization import get_locale, gettext, translate
from control_plane.drafts import diagnostics
from control_plane.drafts import store as drafts
from control_plane.drafts.merge import Side, Sides
from control_plane.drafts.source_merge import merge_sources
from control_plane.drafts.traffic_shares import compute_traffic_shares
from control_plane.releases import release_log
from control_plane.request_context import get_actor, get_control_plane, require_access
from control_plane.telemetry import fleet
from control_plane.telemetry.traffic import RecentTraffic, get_recent_traffic
from control_plane.versions import store
from control_plane.versions.changes import diff_configs
from control_plane.versions.renames import pair_renames
from runtime_agent.errors import ConfigError
from runtime_agent.protocol.stats import MAX_NAME_LENGTH
from runtime_agent.rules import Config
from runtime_agent.rules.document import MAX_TEXT_BYTES
from runtime_agent.rules.schema import CONFIG_SCHEMA

NAVIGATION_TABS.append(NavigationTab(20, Message("Edit"), "console.edit_draft", Permission.PUBLISH))

_STARTER_SOURCE = resources.files(__package__).joinpath("starter.yaml").read_text()
_MERGE_CHOICES = TypeAdapter(dict[str, Side])
_MAX_CONFLICT_LINE_LENGTH = 400


@console.route("/n/<namespace>/edit", methods=["GET", "POST"])
@require_access(Permission.PUBLISH)
def edit_draft(namespace: str) -> ResponseReturnValue:
    """Render the editor with the posted text, version `from`, the saved draft or the live version."""
    if request.method == "POST":
        return render_editor(namespace, **parse_draft_form())
    version_number = forms.parse_optional_int(request.args, "from")
    source_namespace = request.args.get("in", namespace)
    get_actor().require_permission(Permission.VIEW, source_namespace)
    context = {}
    with get_control_plane().database.begin_read() as session:
        source, base = get_initial_draft(session, namespace)
        if version_number:
            source = store.get_version(
                session, namespaces.get_namespace(session, source_namespace).name, version_number
            ).source
            context["copied_version"] = {"namespace": source_namespace, "number": version_number}
        elif saved := drafts.get_current_draft(session, namespace, get_actor().name):
            source, base = saved.source, saved.base
    return render_editor(namespace, source, base, **context)


@console.get("/n/<namespace>/versions/<int:number>/copy")
@require_access(Permission.VIEW)
def copy_version(namespace: str, number: int) -> ResponseReturnValue:
    """Open a version in the editor of namespace `to`, which asks before overwriting a saved draft."""
    target = request.args["to"]
    get_actor().require_permission(Permission.PUBLISH, target)
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, target)
    source_query: dict[str, Any] = {"from": number, "in": namespace}
    return redirect(url_for("console.edit_draft", namespace=target, **source_query))


@console.app_template_global()
def list_editable_namespaces() -> list[str]:
    """Return the names of the namespaces in which the current actor may publish."""
    return [name for name in list_visible_namespaces() if get_actor().can(Permission.PUBLISH, name)]


@console.post("/n/<namespace>/draft")
@require_access(Permission.PUBLISH)
def save_draft(namespace: str) -> ResponseReturnValue:
    """Save the posted draft and return its new tag. Respond with 409 if the tag in `seen` is stale."""
    try:
        with get_control_plane().database.begin_write() as session:
            tag = drafts.save_draft(
                session, namespace, get_actor().name, **parse_draft_form(), expected_tag=request.form["seen"]
            )
    except (ConflictError, InvalidInputError) as error:
        return jsonify(message=translate(error.message), **error.details), error.status
    except ConfigError as error:
        return jsonify(message=str(error)), 422
    return jsonify(tag=tag)


@console.post("/n/<namespace>/draft/discard")
@require_access(Permission.PUBLISH)
def discard_draft(namespace: str) -> ResponseReturnValue:
    """Delete the current user's draft, provided that the tag in `seen` is current."""
    with get_control_plane().database.begin_write() as session:
        drafts.discard_draft(session, namespace, get_actor().name, request.form["seen"])
    return jsonify({})


@console.get("/n/<namespace>/draft/writer")
@require_access(Permission.PUBLISH)
def get_draft_author(namespace: str) -> ResponseReturnValue:
    """Return the user's name and a CSRF token, so that an open editor can resume after a new sign-in."""
    return jsonify(name=get_actor().name, csrf_token=generate_csrf())


@console.post("/n/<namespace>/check")
@require_access(Permission.PUBLISH)
def check_draft(namespace: str) -> ResponseReturnValue:
    """Return the posted draft's diagnostics, its replayed traffic and any stale-base notice."""
    draft_fields = parse_draft_form()
    parse_result = diagnostics.parse_draft(draft_fields["source"])
    with get_control_plane().database.begin_read() as session:
        bound_providers = fleet.get_bound_providers(session, namespace)
        live_diff = _diff_live_against_base(session, namespace, draft_fields["base"])
        traffic = get_recent_traffic(session, namespace)
        live = release_log.get_live_release(session, namespace)
        live_config = store.load_version_config(live.stable) if live else None
    return jsonify(
        traffic=_build_traffic_summary(parse_result.config, live_config, traffic)
        if parse_result.config and traffic
        else None,
        remarks=[
            replace(diagnostic, message=translate(diagnostic.message))
            for diagnostic in diagnostics.collect_diagnostics(parse_result, bound_providers)
        ],
        newer=render_template("edit_stale_base.html", live_diff=live_diff, base=draft_fields["base"]),
    )


@console.post("/n/<namespace>/draft/merge")
@require_access(Permission.PUBLISH)
def merge_draft(namespace: str) -> ResponseReturnValue:
    """Return the posted draft merged with version `live`, or the conflicts that `choices` leaves open."""
    draft_fields, live = parse_draft_form(), forms.parse_int(request.form, "live")
    try:
        choices = _MERGE_CHOICES.validate_json(request.form["choices"])
    except ValidationError:
        return jsonify(message='choices must be a JSON object whose values are "mine" or "theirs"'), 422
    with get_control_plane().database.begin_read() as session:
        base_source, live_source = (
            store.get_version(session, namespace, number).source if number else ""
            for number in (draft_fields["base"], live)
        )
    try:
        merged = merge_sources(Sides(base_source, draft_fields["source"], live_source), choices)
    except InvalidInputError as error:
        return jsonify(message=translate(error.message)), error.status
    conflicts = render_template(
        "edit_conflicts.html", conflicts=merged.conflicts, live=live, format_fields=_format_fields
    )
    return jsonify(source=merged.source, conflicts=conflicts)


@console.post("/n/<namespace>/list-price")
@require_access(Permission.PUBLISH)
def get_list_price(namespace: str) -> ResponseReturnValue:
    """Return the list price of the posted `provider` and `model`, or an empty object if there is none."""
    listed = find_list_price(*(request.form[name][:MAX_NAME_LENGTH] for name in ("provider", "model")))
    return jsonify(asdict(listed) | {"currency": LIST_CURRENCY} if listed else {})


def parse_draft_form() -> dict[str, Any]:
    """Return the `source` and `base` fields of the posted form."""
    return {"source": request.form["source"], "base": forms.parse_int(request.form, "base")}


def render_editor(namespace: str, source: str, base: int, **context: Any) -> str:
    """Render the editor with `source`.

    This saves nothing. The page's script saves the text, and asks first if a different draft is saved.
    """
    source = source.replace("\r\n", "\n")
    with get_control_plane().database.begin_read() as session:
        saved = drafts.get_current_draft(session, namespace, get_actor().name)
        persisted = (saved.source, saved.base) if saved else get_initial_draft(session, namespace)
        # A review against the live version posts that version as `base`, but the draft has not merged it.
        if saved and saved.source == source:
            base = saved.base
        live_diff = _diff_live_against_base(session, namespace, base)
        live = release_log.get_live_release(session, namespace)
        published_models = list(store.decode_config_data(live and live.stable).get("models", ()))
    settings = {
        "source": source,
        "base": base,
        "tag": saved.tag if saved else drafts.NO_DRAFT,
        "isSaved": (source, base) == persisted,
        "user": get_actor().name,
        "namespace": namespace,
        "publishedModels": published_models,
        "maxBytes": MAX_TEXT_BYTES,
        "urls": {
            name: url_for(f"console.{name}", namespace=namespace)
            for name in (
                "edit_draft",
                "check_draft",
                "merge_draft",
                "save_draft",
                "discard_draft",
                "get_draft_author",
                "get_list_price",
            )
        },
    }
    return render_template(
        "edit.html",
        status=get_control_plane().get_status(namespace),
        base=base,
        live_diff=live_diff,
        settings=settings,
        # Flask's tojson filter sorts keys, but the forms need the schema's property order.
        schema=htmlsafe_json_dumps(_translate_schema(CONFIG_SCHEMA.document)),
        **context,
    )


def _translate_schema(node: Any) -> Any:
    """Translate every `description` in a schema, since the forms display them as help text."""
    if not isinstance(node, dict):
        return node
    return {
        key: gettext(value) if key == "description" and isinstance(value, str) else _translate_schema(value)
        for key, value in node.items()
    }


def get_initial_draft(session: Session, namespace: str) -> tuple[str, int]:
    """Return the source and base of a new draft: the live version, or else the starter config."""
    live = release_log.get_live_release(session, namespace)
    return (live.stable.source, live.stable.number) if live else (_STARTER_SOURCE, 0)


def _build_traffic_summary(draft: Config, live: Config | None, traffic: RecentTraffic) -> dict[str, Any]:
    shares = compute_traffic_shares(draft, live, traffic)
    caption = Message(
        "Shares and costs replay the last %(count)s requests (%(period)s) over this draft.",
        count=format_decimal(traffic.requests, locale=get_locale()),
        period=format_timedelta(traffic.end - traffic.start, locale=get_locale()),
    )
    text = " ".join(map(translate, (caption, *shares.warnings)))
    return {"draft": shares.draft, "live": shares.live, "caption": text}


def _diff_live_against_base(session: Session, namespace: str, base: int) -> dict[str, Any] | None:
    """Return the changes from version `base` to the live version, or None if no other version is live."""
    live = release_log.get_live_release(session, namespace)
    if live is None or live.stable.number == base:
        return None
    before = store.decode_config_data(store.get_version(session, namespace, base) if base else None)
    changes = pair_renames(diff_configs(before, store.decode_config_data(live.stable)))
    return {"live": store.VersionView.model_validate(live.stable), "changes": changes}


def _format_fields(fields: dict[str, Any]) -> str:
    """Format one side of a conflict as YAML, with a line for each field."""
    lines = (f"{key}: {format_inline_value(value)}" for key, value in fields.items())
    return "\n".join(
        line if len(line) <= _MAX_CONFLICT_LINE_LENGTH else f"{line[:_MAX_CONFLICT_LINE_LENGTH]}…"
        for line in lines
    )
