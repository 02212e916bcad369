"""Token ownership: the user to whom an actor is attributed."""

import pytest

from control_plane.access import accounts, tokens
from control_plane.access.permissions import SERVER_ACTOR, Permission, Role
from control_plane.common.errors import UnauthenticatedError
from control_plane.db.engine import Database


@pytest.fixture
def session(tmp_path):
    database = Database(f"sqlite:///{tmp_path / 'gearplane.db'}")
    database.migrate()
    with database.begin_write() as session:
        yield session
    database.close()


def create_token(session, creator, name):
    secret = tokens.generate_token_secret()
    tokens.register_token(session, secret, name, Role.ADMIN, creator)
    return secret


def test_owner_is_inherited_by_tokens_created_with_tokens(session):
    ada = accounts.create_user(session, "ada", {"*": Role.ADMIN}, SERVER_ACTOR.name)
    first = tokens.authenticate_token(session, create_token(session, accounts.build_actor(ada), "first"))
    secret = create_token(session, first, "second")
    second = tokens.authenticate_token(session, secret)
    assert (accounts.build_actor(ada).person, first.person, second.person) == ("ada", "ada", "ada")
    assert second.can(Permission.MANAGE)

    ada.grants[0].role = Role.VIEWER
    demoted = tokens.authenticate_token(session, secret)
    assert [permission for permission in Permission if demoted.can(permission)] == [Permission.VIEW]

    ada.disabled = True
    with pytest.raises(UnauthenticatedError, match="disabled"):
        tokens.authenticate_token(session, secret)


def test_server_tokens_have_no_owner(session):
    server_token = tokens.authenticate_token(session, create_token(session, SERVER_ACTOR, "admin"))
    assert server_token.person is None
    assert tokens.authenticate_token(session, create_token(session, server_token, "ci")).person is None
