"""The API's blueprint and base request models. It authenticates bearer tokens, never cookies."""

from typing import Annotated

from apiflask import APIBlueprint
from flask import request
from pydantic import BaseModel, ConfigDict, Field

from control_plane.access import tokens
from control_plane.access.permissions import Actor
from control_plane.common.errors import Message, UnauthenticatedError
from control_plane.request_context import enforce_access, get_control_plane

api = APIBlueprint("api", __name__, url_prefix="/api/v1", tag="Gearplane")

SequenceNumber = Annotated[int, Field(ge=1, le=2**53)]
PositiveInt32 = Annotated[int, Field(ge=1, lt=2**31)]


class RequestBody(BaseModel):
    """The base class of request bodies.

    Unknown fields are rejected: ignoring a misspelt `canary_pct` would publish to all traffic.
    """

    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class QueryParameters(BaseModel):
    """The base class of query strings. Unknown parameters are rejected."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class PageQuery(QueryParameters):
    """Keyset pagination in descending order."""

    before: PositiveInt32 | None = None
    """Return only items whose number is less than this."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 50


@api.before_request
def _check_access() -> None:
    enforce_access(_authenticate_request)


def _authenticate_request() -> Actor:
    credentials = request.authorization
    if credentials is None or credentials.type != "bearer" or not credentials.token:
        raise UnauthenticatedError(
            "no_token", Message("Send a token in the header: Authorization: Bearer TOKEN")
        )
    with get_control_plane().database.begin_read() as session:
        return tokens.authenticate_token(session, credentials.token)
