"""The request log: agents' batches, lists and lookup."""

from typing import Annotated

import msgspec
from flask import Response, request
from pydantic import Field

from control_plane.access.permissions import Permission
from control_plane.api.blueprint import QueryParameters, api
from control_plane.request_context import get_control_plane, require_access
from control_plane.request_log import lookup, queries
from control_plane.request_log.lookup import RequestDetail
from control_plane.request_log.queries import RequestFilters, RequestList
from runtime_agent.protocol.request_entries import MAX_BATCH_BYTES


class LookupQuery(QueryParameters):
    """The request to find. The id is not in the path, because a provider's may contain a slash."""

    id: Annotated[str, Field(min_length=1, max_length=8000)]
    """A Gearplane id in any of its forms, or the provider's request or response id."""


@api.post("/namespaces/<namespace>/requests")
@require_access(Permission.REPORT)
def submit_requests(namespace: str) -> Response:
    """Submit a batch of an agent's requests"""
    request.max_content_length = MAX_BATCH_BYTES
    ack = get_control_plane().requests.ingest_batch(namespace, request.get_data())
    return Response(msgspec.json.encode(ack), mimetype="application/json")


@api.get("/namespaces/<namespace>/requests")
@require_access(Permission.VIEW)
@api.input(RequestFilters, location="query", arg_name="query")
@api.output(RequestList)
def list_requests(namespace: str, query: RequestFilters) -> RequestList:
    """List recent requests, or a task's steps with their total cost"""
    with get_control_plane().database.begin_read() as session:
        return queries.list_requests(session, namespace, query)


@api.get("/namespaces/<namespace>/requests/lookup")
@require_access(Permission.VIEW)
@api.input(LookupQuery, location="query", arg_name="query")
@api.output(RequestDetail)
def get_request(namespace: str, query: LookupQuery) -> RequestDetail:
    """Get a request's rule, gear and attempts

    If a Gearplane id is not stored, the 404's `id_content` has the facts that the id encodes.
    """
    with get_control_plane().database.begin_read() as session:
        return lookup.get_request(session, namespace, query.id)
