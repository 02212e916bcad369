"""Explains how the live release would route a request."""

from typing import Any

from pydantic import RootModel

from control_plane import namespaces
from control_plane.access.permissions import Permission
from control_plane.api.blueprint import RequestBody, api
from control_plane.common.errors import InvalidInputError, Message
from control_plane.releases import release_log
from control_plane.request_context import get_control_plane, require_access
from runtime_agent.errors import RequestRefused
from runtime_agent.protocol.release import parse_release
from runtime_agent.routing import Explanation, explain_route, extract_features
from runtime_agent.routing.request_bodies import build_routing_view


class ExplainBody(RequestBody):
    """The request to explain."""

    features: dict[str, Any] = {}  # noqa: RUF012  pydantic copies defaults
    """The keyword arguments of `Agent.route`."""
    request: dict[str, Any] | None = None
    """A chat, Responses or Messages request, from which missing features are derived."""


class ExplainResponse(RootModel[Explanation]):
    """The routing decision and the result of each rule that was evaluated."""


@api.post("/namespaces/<namespace>/explain")
@require_access(Permission.VIEW)
@api.input(ExplainBody, arg_name="body")
@api.output(ExplainResponse)
def explain_request(namespace: str, body: ExplainBody) -> ExplainResponse:
    """Explain which rule matches a request, and why each earlier rule does not

    If the request has no key, the stable version is used.
    """
    try:
        view = build_routing_view(body.request)
        features = extract_features(body.features, view)
    except RequestRefused as error:
        raise InvalidInputError("invalid_request", Message("%(cause)s", cause=error)) from None
    with get_control_plane().database.begin_read() as session:
        namespaces.get_namespace(session, namespace)
        release = parse_release(
            release_log.encode_release(release_log.require_live_release(session, namespace)), namespace
        )
    arm = release.stable if features.sticky_key is None else release.select_arm(features.sticky_key)
    return ExplainResponse(explain_route(arm, features, view))
