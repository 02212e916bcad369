"""The Requests page of Insights: a search box for any id, a filtered list, and one request's detail."""

from datetime import UTC, datetime
from typing import Any

from flask import render_template, request
from flask.typing import ResponseReturnValue
from pydantic import ValidationError

from control_plane.access.permissions import Permission
from control_plane.common.errors import InvalidInputError, Message, NotFoundError
from control_plane.console.blueprint import console
from control_plane.request_context import get_control_plane, require_access
from control_plane.request_log.lookup import get_request
from control_plane.request_log.queries import RequestFilters, find_last_failure, list_requests


@console.get("/n/<namespace>/requests")
@require_access(Permission.VIEW)
def show_requests(namespace: str) -> ResponseReturnValue:
    """Render the request or task that the query parameter `id` names, or else the filtered list."""
    arguments = {
        name: value for name in RequestFilters.model_fields if (value := request.args.get(name, "").strip())
    }
    error = None
    with get_control_plane().database.begin_read() as session:
        if public_id := request.args.get("id", "").strip():
            try:
                return _render_page("request.html", detail=get_request(session, namespace, public_id))
            except NotFoundError as not_found:
                error, arguments = not_found, {"task_id": public_id}
        parsed_filters = _parse_filters(arguments)
        listing = list_requests(session, namespace, parsed_filters)
        is_failing_model = parsed_filters.model and (parsed_filters.failed or parsed_filters.fault)
        last_failure = find_last_failure(session, namespace, parsed_filters) if is_failing_model else None
    if error and not listing.task:
        return _render_page("request_missing.html", error=error), 404
    arguments.pop("cursor", None)
    return _render_page(
        "request_list.html",
        listing=listing,
        filters=arguments,
        parsed_filters=parsed_filters,
        last_failure=last_failure,
    )


@console.app_template_filter()
def convert_timestamp(timestamp: float) -> datetime:
    """Convert seconds since the epoch to a UTC datetime."""
    return datetime.fromtimestamp(timestamp, UTC)


def _parse_filters(arguments: dict[str, str]) -> RequestFilters:
    try:
        return RequestFilters.model_validate(arguments)
    except ValidationError as error:
        cause = "; ".join(f"{problem['loc'][0]}: {problem['msg']}" for problem in error.errors())
        raise InvalidInputError("invalid_request", Message("%(cause)s", cause=cause)) from None


def _render_page(template: str, **context: Any) -> str:
    return render_template(template, active_endpoint="console.show_traffic", period=None, **context)
