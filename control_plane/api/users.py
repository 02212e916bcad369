"""Users and their roles."""

from typing import Literal

from flask import url_for

from control_plane import namespaces
from control_plane.access import users
from control_plane.access.permissions import OpenAccess, Permission, Role
from control_plane.access.users import Member, UserView
from control_plane.api.blueprint import RequestBody, api
from control_plane.common.views import View
from control_plane.request_context import get_actor, get_control_plane, require_access

_UserRole = Literal["viewer", "editor", "admin"]


class InvitationBody(RequestBody):
    """A request to invite a user."""

    name: str
    roles: dict[str, _UserRole] = {}  # noqa: RUF012  pydantic copies defaults
    """Keyed by namespace, or by * for all namespaces."""


class UserChangeBody(RequestBody):
    """Changes to a user. Omitted fields are unchanged."""

    roles: dict[str, _UserRole] | None = None
    """Replaces all the user's roles."""
    disabled: bool | None = None


class MemberBody(RequestBody):
    """The role to grant in a namespace."""

    role: _UserRole


class UserWithLink(UserView):
    """A user and their password link."""

    link: str
    """A one-time link with which the user sets a password."""


class UserList(View):
    """A list of users."""

    users: list[UserView]


class MemberList(View):
    """A list of a namespace's members."""

    members: list[Member]


class CallerIdentity(View):
    """The name, owner and roles of the calling token."""

    name: str
    person: str | None
    roles: dict[str, Role]


@api.get("/whoami")
@require_access(OpenAccess.AUTHENTICATED)
@api.output(CallerIdentity)
def describe_caller() -> CallerIdentity:
    """Get your token's name, role and owner"""
    return CallerIdentity.model_validate(get_actor())


@api.get("/users")
@require_access(Permission.MANAGE)
@api.output(UserList)
def list_users() -> UserList:
    """List users and their roles"""
    with get_control_plane().database.begin_read() as session:
        return UserList(users=users.list_users(session))


@api.post("/users")
@require_access(Permission.MANAGE)
@api.input(InvitationBody, arg_name="body")
@api.output(UserWithLink, status_code=201)
def invite_user(body: InvitationBody) -> UserWithLink:
    """Invite a user"""
    roles = {namespace: Role(role) for namespace, role in body.roles.items()}
    with get_control_plane().database.begin_write() as session:
        user, secret = users.invite_user(session, body.name, roles, get_actor())
        return _attach_link(users.build_view(user), secret)


@api.patch("/users/<name>")
@require_access(Permission.MANAGE)
@api.input(UserChangeBody, arg_name="body")
@api.output(UserView)
def change_user(name: str, body: UserChangeBody) -> UserView:
    """Change a user's roles, or disable or enable them"""
    with get_control_plane().database.begin_write() as session:
        user = users.get_user(session, name)
        if body.roles is not None:
            roles = {namespace: Role(role) for namespace, role in body.roles.items()}
            users.replace_roles(session, user, roles, get_actor())
        if body.disabled is not None:
            users.set_disabled(session, user, body.disabled, get_actor())
        return users.build_view(user)


@api.post("/users/<name>/password-link")
@require_access(Permission.MANAGE)
@api.output(UserWithLink, status_code=201)
def create_password_link(name: str) -> UserWithLink:
    """Create a password reset link"""
    with get_control_plane().database.begin_write() as session:
        user = users.get_user(session, name)
        return _attach_link(users.build_view(user), users.issue_password_link(session, user, get_actor()))


@api.get("/namespaces/<namespace>/members")
@require_access(Permission.MANAGE)
@api.output(MemberList)
def list_members(namespace: str) -> MemberList:
    """List the users who have a role in this namespace"""
    with get_control_plane().database.begin_read() as session:
        return MemberList(
            members=users.list_members(session, namespaces.get_namespace(session, namespace).name)
        )


@api.put("/namespaces/<namespace>/members/<name>")
@require_access(Permission.MANAGE)
@api.input(MemberBody, arg_name="body")
@api.output(MemberList)
def set_member(namespace: str, name: str, body: MemberBody) -> MemberList:
    """Grant a user a role in this namespace"""
    return _set_role(namespace, name, Role(body.role))


@api.delete("/namespaces/<namespace>/members/<name>")
@require_access(Permission.MANAGE)
@api.output(MemberList)
def remove_member(namespace: str, name: str) -> MemberList:
    """Remove a user's role in this namespace"""
    return _set_role(namespace, name, None)


def _set_role(namespace: str, name: str, role: Role | None) -> MemberList:
    with get_control_plane().database.begin_write() as session:
        namespaces.get_namespace(session, namespace)
        users.set_role(session, users.get_user(session, name), namespace, role, get_actor())
        return MemberList(members=users.list_members(session, namespace))


def _attach_link(user: UserView, secret: str) -> UserWithLink:
    return UserWithLink(**dict(user), link=url_for("console.choose_password", secret=secret, _external=True))
