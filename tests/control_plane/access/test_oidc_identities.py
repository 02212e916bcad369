"""Mapping OpenID Connect claims to user accounts."""

import pytest

from control_plane.access import accounts, single_sign_on, tickets, users
from control_plane.access.permissions import SERVER_ACTOR, Role
from control_plane.access.single_sign_on import OidcProvider
from control_plane.common.errors import ForbiddenError
from runtime_agent.errors import GearplaneError

ISSUER = "https://localhost"


def create_provider(**overrides):
    settings = {"ISSUER": ISSUER, "CLIENT_ID": "gearplane", "CLIENT_SECRET": "hush"} | overrides
    return OidcProvider.from_env({f"GEARPLANE_OIDC_{name}": value for name, value in settings.items()})


@pytest.fixture
def sign_in(plane):
    with plane.database.begin_write() as session:
        accounts.create_user(session, "kim@example.com", {"*": Role.ADMIN}, "tests")

    def sign_in(subject, settings=None, **claims):
        with plane.database.begin_write() as session:
            claims = {"iss": ISSUER, "sub": subject} | claims
            ticket = single_sign_on.sign_in(session, create_provider(**settings or {}), claims)
            return accounts.find_session_actor(session, ticket)

    return sign_in


@pytest.mark.parametrize(
    "claims",
    [
        {"email": "kim@example.com"},
        {"email": "kim@example.com", "email_verified": False},
        {"email": "kim@example.com", "email_verified": "false"},
        {"email": "\N{KELVIN SIGN}im@example.com", "email_verified": True},
        {"preferred_username": "kim@example.com", "email_verified": True},
        {"email": "kim@example.com", "xms_edov": False},
        {"email": "kim@example.com", "xms_edov": "0"},
        {"email": "kim@example.com", "email_verified": False, "xms_edov": True},
        {"email": ["kim@example.com"], "email_verified": True},
    ],
)
def test_only_verified_email_links_to_existing_account(sign_in, claims):
    unverified = sign_in("stranger", **claims)
    assert (unverified.roles, "@" in unverified.name) == ({}, False)
    assert sign_in("kim", email="Kim@Example.com", email_verified=True).roles == {"*": Role.ADMIN}


def test_user_is_identified_by_subject_not_email(sign_in):
    first = sign_in("1", email="ada@example.com", email_verified=True)
    assert sign_in("1", email="kim@example.com", email_verified=True) == first
    with pytest.raises(ForbiddenError, match="another identity"):
        sign_in("2", email="ada@example.com", email_verified=True)
    assert sign_in("1", iss="https://localhost/other").name != first.name


def test_single_sign_on_invalidates_invitation_and_rejects_disabled_user(plane, sign_in):
    with plane.database.begin_write() as session:
        _, link = users.invite_user(session, "ada@example.com", {"default": Role.EDITOR}, SERVER_ACTOR)
    assert sign_in("1", email="ada@example.com", email_verified=True).roles == {"default": Role.EDITOR}
    with plane.database.begin_write() as session:
        assert tickets.find_ticket(session, tickets.TicketPurpose.PASSWORD, link) is None
        users.set_disabled(session, users.get_user(session, "ada@example.com"), True, SERVER_ACTOR)
    with pytest.raises(ForbiddenError, match="disabled"):
        sign_in("1")


def test_default_role_is_granted_only_at_first_sign_in(plane, sign_in):
    settings = {"DEFAULT_ROLE": "Viewer, default=editor, missing=editor"}
    new_user = sign_in("1", settings)
    assert new_user.roles == {"*": Role.VIEWER, "default": Role.EDITOR}
    with plane.database.begin_write() as session:
        users.replace_roles(session, users.get_user(session, new_user.name), {}, SERVER_ACTOR)
    assert sign_in("1", settings).roles == {}


def test_email_outside_allowed_domains_is_rejected(sign_in):
    settings = {"ALLOWED_DOMAINS": "@Example.com, example.org"}
    assert sign_in("1", settings, email="ada@example.com", email_verified=True)
    for email, verified in (
        ("ada@example.com", False),
        ("ada@example.com.test", True),
        ("ada@anexample.com", True),
    ):
        with pytest.raises(ForbiddenError, match="allowed domain"):
            sign_in("2", settings, email=email, email_verified=verified)


def test_single_sign_on_user_does_not_prevent_first_admin_setup(plane):
    with plane.database.begin_write() as session:
        single_sign_on.sign_in(session, create_provider(), {"iss": ISSUER, "sub": "early"})
    assert accounts.issue_first_account_secret(plane.database)


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ({"DEFAULT_ROLE": "admin"}, "must be viewer, editor"),
        ({"ALLOWED_DOMAIN": "example.com"}, "ALLOWED_DOMAIN is unknown"),
        ({"CLIENT_SECRET": " "}, "also needs GEARPLANE_OIDC_CLIENT_SECRET"),
        ({"ISSUER": "http://sso.invalid"}, "must start with https"),
    ],
)
def test_unsafe_setting_is_rejected(setting, expected_message):
    with pytest.raises(GearplaneError, match=expected_message):
        create_provider(**setting)


def test_reset_link_moves_identity_from_its_generated_account(plane, sign_in):
    assert ".sso-" in sign_in("1", email="kim@example.com").name
    with plane.database.begin_write() as session:
        link = users.issue_password_link(session, users.get_user(session, "kim@example.com"), SERVER_ACTOR)
        single_sign_on.sign_in(session, create_provider(), {"iss": ISSUER, "sub": "1"}, link)
    assert sign_in("1").name == "kim@example.com"
