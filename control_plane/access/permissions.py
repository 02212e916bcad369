"""Roles and their permissions, shared by the console and the API."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from control_plane import audit
from control_plane.common.errors import ForbiddenError, Message

ALL_NAMESPACES = "*"


def get_scope_namespace(scope: str) -> str | None:
    """Return the namespace that `scope` names, or None if it is `ALL_NAMESPACES`."""
    return None if scope == ALL_NAMESPACES else scope


class Permission(StrEnum):
    """An operation that a role may allow."""

    VIEW = auto()
    PUBLISH = auto()
    ROLL_BACK = auto()
    REPORT = auto()
    MANAGE = auto()


class OpenAccess(Enum):
    """Access levels that require no role."""

    ANONYMOUS = auto()
    AUTHENTICATED = auto()


class Role(StrEnum):
    """A named set of permissions."""

    VIEWER = auto()
    EDITOR = auto()
    ADMIN = auto()
    AGENT = auto()


ROLE_LABELS: Mapping[str, Message] = {
    Role.VIEWER: Message("viewer"),
    Role.EDITOR: Message("editor"),
    Role.ADMIN: Message("admin"),
    Role.AGENT: Message("agent"),
}
_PERMISSION_LABELS = {
    Permission.VIEW: Message("view"),
    Permission.PUBLISH: Message("publish"),
    Permission.ROLL_BACK: Message("roll_back"),
    Permission.REPORT: Message("report"),
    Permission.MANAGE: Message("manage"),
}

USER_ROLES = (Role.VIEWER, Role.EDITOR, Role.ADMIN)

PERMISSIONS: Mapping[Role, frozenset[Permission]] = {
    Role.VIEWER: frozenset({Permission.VIEW}),
    Role.EDITOR: frozenset({Permission.VIEW, Permission.PUBLISH, Permission.ROLL_BACK}),
    Role.ADMIN: frozenset(Permission),
    Role.AGENT: frozenset({Permission.REPORT}),
}


@dataclass(frozen=True)
class Actor:
    """An authenticated user or token. `roles` is keyed by namespace or by `ALL_NAMESPACES`."""

    name: str
    roles: Mapping[str, Role]
    person: str | None = None
    """The responsible user's name. None for tokens created by `serve`, and for tokens that those create."""
    owner: Actor | None = None
    """The user who owns this token. Their current permissions are an upper bound on the token's."""

    def can(self, permission: Permission, namespace: str | None = None) -> bool:
        """Return whether the actor has `permission` in `namespace`, or install-wide if it is None."""
        if self.owner and not self.owner.can(permission, namespace):
            return False
        roles = (self.roles.get(ALL_NAMESPACES), self.roles.get(namespace or ALL_NAMESPACES))
        return any(permission in PERMISSIONS[role] for role in roles if role)

    def has_role(self, role: Role, namespace: str | None = None) -> bool:
        """Return whether the actor has every permission of `role` in `namespace`."""
        return all(self.can(permission, namespace) for permission in PERMISSIONS[role])

    def require_permission(self, permission: Permission, namespace: str | None = None) -> None:
        """Raise ForbiddenError unless the actor has `permission` in `namespace`."""
        if not self.can(permission, namespace):
            raise ForbiddenError(
                "forbidden",
                Message(
                    "%(actor)s lacks the %(permission)s permission here. Ask an admin for it.",
                    actor=self.name,
                    permission=_PERMISSION_LABELS[permission],
                ),
            )


# The actor for processes that can read the data directory: `serve` and the commands run on its host.
SERVER_ACTOR = Actor(audit.SYSTEM_ACTOR, {ALL_NAMESPACES: Role.ADMIN})
