"""The API's OpenAPI description, and the config's JSON Schema."""

from typing import Any

import msgspec
from flask import Response, current_app, jsonify

from control_plane.access.permissions import OpenAccess
from control_plane.api.blueprint import api
from control_plane.api.errors import ERROR_SCHEMA
from control_plane.request_context import require_access
from runtime_agent.protocol.reports import AgentReport
from runtime_agent.rules import schema


@api.get("/openapi.json")
@require_access(OpenAccess.AUTHENTICATED)
def describe_api() -> Response:
    """Get this OpenAPI description"""
    return jsonify(current_app.spec)  # type: ignore[attr-defined]


@api.get("/config.schema.json")
@require_access(OpenAccess.AUTHENTICATED)
def describe_config() -> Response:
    """Get the JSON Schema of a config"""
    return jsonify(schema.CONFIG_SCHEMA.document)


def complete_spec(spec: Any) -> Any:
    """Add what route decorators cannot declare: the security scheme, and the error and report schemas."""
    components = spec["components"]
    (report,), report_schemas = msgspec.json.schema_components(
        [AgentReport], ref_template="#/components/schemas/Agent{name}"
    )
    components["schemas"] |= {f"Agent{name}": component for name, component in report_schemas.items()} | {
        "Error": ERROR_SCHEMA
    }
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    spec["security"] = [{"token": []}]
    for schema_name in ("HTTPError", "ValidationError"):
        components["schemas"].pop(schema_name, None)
    error_response = {
        "description": "Refused",
        "content": _build_json_content({"$ref": "#/components/schemas/Error"}),
    }
    for operations in spec["paths"].values():
        for operation in operations.values():
            successes = {
                status: response for status, response in operation["responses"].items() if status < "400"
            }
            operation["responses"] = successes | {"4XX": error_response}
    reports = spec["paths"]["/api/v1/namespaces/{namespace}/reports"]["post"]
    reports["requestBody"] = {"required": True, "content": _build_json_content(report)}
    return spec


def _build_json_content(json_schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": json_schema}}
