"""The endpoints that agents call, and fleet status."""

import msgspec
from flask import Response, request

from control_plane import namespaces
from control_plane.access.permissions import Permission
from control_plane.api.blueprint import api
from control_plane.common.errors import Message, NotFoundError
from control_plane.releases import documents
from control_plane.request_context import get_control_plane, require_access
from control_plane.telemetry import fleet
from control_plane.telemetry.fleet import Fleet
from control_plane.telemetry.ingestion import parse_report
from runtime_agent.protocol.reports import MAX_REPORT_BYTES


@api.post("/namespaces/<namespace>/reports")
@require_access(Permission.REPORT)
def submit_report(namespace: str) -> Response:
    """Submit an agent's report"""
    request.max_content_length = MAX_REPORT_BYTES
    receipt = get_control_plane().telemetry.ingest_report(namespace, parse_report(request.get_data()))
    return Response(msgspec.json.encode(receipt), mimetype="application/json")


@api.get("/namespaces/<namespace>/documents/<name>")
@require_access(Permission.REPORT)
def get_document(namespace: str, name: str) -> Response:
    """Get a document that agents follow, such as `release`

    The response is 304 if If-None-Match lists the document's sequence.
    """
    reader = documents.READERS.get(name)
    with get_control_plane().database.begin_read() as session:
        if reader is None or (sequence := reader.get_sequence(session, namespace)) is None:
            namespaces.get_namespace(session, namespace)
            raise NotFoundError("no_document", Message("Nothing has been published here yet."))
        if request.if_none_match.contains_weak(str(sequence)):
            return Response(status=304)
        return Response(reader.encode_value(session, namespace), mimetype="application/json")


@api.get("/namespaces/<namespace>/fleet")
@require_access(Permission.VIEW)
@api.output(Fleet)
def get_fleet(namespace: str) -> Fleet:
    """List the reporting instances and the release that each serves"""
    with get_control_plane().database.begin_read() as session:
        return fleet.get_fleet(session, namespace)
