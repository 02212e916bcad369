"""The page that profiles an uploaded log, and offers a starter config as a draft. It stores nothing."""

import threading
from pathlib import Path
from typing import Any, NamedTuple

from flask import render_template, request
from flask.typing import ResponseReturnValue

from control_plane.access.permissions import Permission
from control_plane.analysis.profile import suggestions as column_suggestions
from control_plane.analysis.profile.pool import ModelPool, load_pool
from control_plane.analysis.profile.report import MAX_SHOWN_GROUPS, aggregate_traffic, build_profile
from control_plane.analysis.profile.starter import build_starter
from control_plane.analysis.replay.line_source import LineLimits, LineSource, TrafficError
from control_plane.analysis.replay.token_conventions import CacheScope
from control_plane.analysis.replay.traffic_file import NoKnownColumnError, TrafficFile
from control_plane.common.errors import DomainError, InvalidInputError, Message, TooManyRequestsError
from control_plane.console.blueprint import console
from control_plane.releases import release_log
from control_plane.request_context import get_control_plane, require_access
from runtime_agent.errors import ConfigError

MAX_UPLOAD_MIB = 7  # with the pool, it must fit the server's limit on a request
UPLOAD_LIMITS = LineLimits(line_length=2_000_000, line_count=200_000, total_length=100_000_000)

_CACHE_SCOPES: dict[str, CacheScope] = {"included": "included", "separate": "separate"}
_TOO_LARGE = Message(
    "The file is larger than %(size)s MiB. Gzip it, or run `gearplane profile`, which has no limit.",
    size=MAX_UPLOAD_MIB,
)
# Profiling is CPU-bound, so more than one at a time would slow reports and rollbacks.
_profiling_lock = threading.Lock()


class ColumnField(NamedTuple):
    """The menu that maps one value. `choices` and `selected` are (feature, path) pairs."""

    name: str
    choices: list[tuple[str, str]]
    selected: tuple[str, str] | None
    is_read: bool
    suggestion: column_suggestions.ColumnSuggestion | None


@console.route("/n/<namespace>/profile", methods=["GET", "POST"])
@require_access(Permission.PUBLISH)
def profile_log(namespace: str) -> ResponseReturnValue:
    """Render the upload form, and the profile of a posted log. Each step posts the file again."""
    with get_control_plane().database.begin_read() as session:
        live = release_log.get_live_release(session, namespace)
        live_source, base = (live.stable.source, live.stable.number) if live else (None, 0)
    context: dict[str, Any] = dict.fromkeys(("error", "prompt", "profile", "starter", "fields", "cache"))
    status = 200
    if request.method == "POST":
        try:
            _profile_upload(_load_posted_pool(live_source), context)
        except DomainError as error:
            context["error"], status = error.message, error.status
    return render_template(
        "profile.html",
        base=base,
        max_upload_mib=MAX_UPLOAD_MIB,
        limits=UPLOAD_LIMITS,
        too_large_message=_TOO_LARGE,
        **context,
    ), status


def _load_posted_pool(live_source: str | None) -> ModelPool | None:
    source = live_source if request.form.get("pool") == "live" else request.form.get("models", "")
    try:
        return load_pool(source) if source and source.strip() else None
    except ConfigError as error:
        message = Message("The model pool is invalid: %(problem)s", problem=str(error.problems[0]))
        raise InvalidInputError("invalid_pool", message) from None


def _profile_upload(pool: ModelPool | None, context: dict[str, Any]) -> None:
    """Fill `context` with as much as can be derived from the upload. Raises `DomainError`."""
    upload = request.files.get("log")
    if not (upload and upload.filename):
        raise InvalidInputError("no_file", Message("Choose a log file."))
    content = upload.read(MAX_UPLOAD_MIB * 2**20 + 1)
    if len(content) > MAX_UPLOAD_MIB * 2**20:
        raise InvalidInputError("too_large", _TOO_LARGE)
    mappings = (value.partition("=") for value in request.form.getlist("column") if value)
    cache_scope = _CACHE_SCOPES.get(request.form.get("cache", ""))
    if not _profiling_lock.acquire(blocking=False):
        raise TooManyRequestsError("busy", Message("Another log is being profiled. Try again shortly."))
    try:
        traffic = TrafficFile(
            LineSource(Path(upload.filename), content, UPLOAD_LIMITS),
            {feature: path for feature, _, path in mappings},
            cache_scope=cache_scope,
            reads_outcomes=True,
            hides_cells=True,
        )
        try:
            totals = aggregate_traffic(traffic, pool)
        finally:
            context.update(_build_column_form(traffic, cache_scope))
        context["profile"] = profile = build_profile(totals, traffic.notes, MAX_SHOWN_GROUPS)
        context["starter"] = build_starter(totals, pool, profile.total) if pool else None
    except NoKnownColumnError:
        context["prompt"] = Message("No column has a known name. Choose the columns to read.")
    except TrafficError as error:
        raise InvalidInputError("invalid_log", Message("%(error)s", error=str(error))) from None
    finally:
        _profiling_lock.release()


def _build_column_form(traffic: TrafficFile, cache_scope: CacheScope | None) -> dict[str, Any]:
    read_columns = traffic.get_read_columns()
    suggestions = column_suggestions.suggest_columns(traffic.preview, read_columns)
    is_first_step = "column" not in request.form  # afterwards, an empty menu is the user's choice
    fields = []
    for name in column_suggestions.PROFILED_NAMES if traffic.preview else ():
        features = column_suggestions.list_features(name)
        read = [(feature, read_columns[feature]) for feature in features if feature in read_columns]
        suggestion = next((item for item in suggestions if item.name == name), None)
        paths = column_suggestions.list_compatible_paths(traffic.preview, name)
        candidates = suggestion.candidates if suggestion else ()
        choices = [*read, *candidates, *((feature, path) for path in paths for feature in features)]
        is_selected = read or (is_first_step and suggestion and not suggestion.is_ambiguous)
        selected = choices[0] if is_selected else None
        fields.append(ColumnField(name, list(dict.fromkeys(choices)), selected, bool(read), suggestion))
    if is_first_step and column_suggestions.suggest_separate_cache(suggestions, read_columns):
        cache_scope = "separate"
    return {"fields": fields, "cache": cache_scope}
