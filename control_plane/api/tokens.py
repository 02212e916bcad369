"""API tokens. Users create their own in the console; through the API, only an admin token can."""

from typing import Annotated

from pydantic import Field

from control_plane.access import tokens
from control_plane.access.permissions import ALL_NAMESPACES, Actor, Permission, Role
from control_plane.access.tokens import NewToken, TokenView
from control_plane.api.blueprint import RequestBody, api
from control_plane.common.views import View
from control_plane.request_context import get_actor, get_control_plane, require_access


class NamespaceTokenBody(RequestBody):
    """A request to create a token for one namespace."""

    name: str
    role: Annotated[Role, Field(strict=False)]
    days: Annotated[int, Field(ge=1, le=tokens.MAX_DAYS)] | None = 90
    """Days until the token expires. With null it never does."""


class TokenBody(NamespaceTokenBody):
    """A request to create a token."""

    namespace: str = ALL_NAMESPACES


class TokenList(View):
    """A list of tokens."""

    tokens: list[TokenView]


@api.get("/tokens")
@require_access(Permission.MANAGE)
@api.output(TokenList)
def list_tokens() -> TokenList:
    """List tokens, without their secrets"""
    with get_control_plane().database.begin_read() as session:
        return TokenList(tokens=tokens.list_tokens(session, get_actor()))


@api.post("/tokens")
@require_access(Permission.MANAGE)
@api.input(TokenBody, arg_name="body")
@api.output(NewToken, status_code=201)
def create_token(body: TokenBody) -> NewToken:
    """Create a token"""
    with get_control_plane().database.begin_write() as session:
        return tokens.create_token(session, body.name, body.role, body.namespace, body.days, get_actor())


@api.delete("/tokens/<int(max=2147483647):token_id>")
@require_access(Permission.MANAGE)
@api.output(TokenView)
def revoke_token(token_id: int) -> TokenView:
    """Revoke a token"""
    with get_control_plane().database.begin_write() as session:
        return tokens.revoke_token(session, token_id, get_actor())


@api.get("/namespaces/<namespace>/tokens")
@require_access(Permission.MANAGE)
@api.output(TokenList)
def list_namespace_tokens(namespace: str) -> TokenList:
    """List the tokens that are scoped to this namespace"""
    with get_control_plane().database.begin_read() as session:
        return TokenList(
            tokens=[t for t in tokens.list_tokens(session, get_actor()) if t.namespace == namespace]
        )


@api.post("/namespaces/<namespace>/tokens")
@require_access(Permission.MANAGE)
@api.input(NamespaceTokenBody, arg_name="body")
@api.output(NewToken, status_code=201)
def create_namespace_token(namespace: str, body: NamespaceTokenBody) -> NewToken:
    """Create a token for this namespace"""
    with get_control_plane().database.begin_write() as session:
        return tokens.create_token(session, body.name, body.role, namespace, body.days, get_actor())


@api.delete("/namespaces/<namespace>/tokens/<int(max=2147483647):token_id>")
@require_access(Permission.MANAGE)
@api.output(TokenView)
def revoke_namespace_token(namespace: str, token_id: int) -> TokenView:
    """Revoke a token of this namespace"""
    with get_control_plane().database.begin_write() as session:
        return tokens.revoke_token(session, token_id, Actor(get_actor().name, {namespace: Role.ADMIN}))
