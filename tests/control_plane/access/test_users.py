"""Users, roles and tokens, tested against a real server."""

from datetime import timedelta

import pytest

from control_plane.access import accounts, tickets, tokens, users
from control_plane.access.permissions import SERVER_ACTOR, Role
from control_plane.common.errors import ConflictError, UnauthenticatedError
from control_plane.db.engine import get_utc_now
from tests.support.browser import PASSWORD
from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient
from tests.support.team import ConsoleHttpClient, invite_user, make_unique_name


def update_user(api, name, **body):
    response = api.send_request("PATCH", f"/users/{name}", json=body)
    assert response.status == 200, response.data
    return response.json()


def create_member(api, role, namespace=None):
    """Create a user, and return their name, a console session and an API client with their token."""
    name, link = invite_user(api, role, namespace)
    console = ConsoleHttpClient(api.url).accept_invitation(link)
    return (
        name,
        console,
        ApiTestClient(api.url, console.create_token(role, namespace or api.namespace), api.namespace),
    )


def test_password_link_is_consumed_only_by_successful_submission(api):
    name, link = invite_user(api)
    console = ConsoleHttpClient(api.url)
    assert name in console.get(link).text
    assert console.post(link, password="short").status_code == 422
    assert console.accept_invitation(link).is_signed_in()
    assert ConsoleHttpClient(api.url).post(link, password="somebody else's").status_code == 404


def test_password_reset_invalidates_old_password_sessions_and_links(api):
    name, link = invite_user(api)
    old = ConsoleHttpClient(api.url).accept_invitation(link)
    earlier, latest = (api.post(f"/users/{name}/password-link")["link"] for _ in range(2))
    assert old.is_signed_in()
    assert old.get(earlier).status_code == 404
    ConsoleHttpClient(api.url).accept_invitation(latest, "a brand new password")
    assert not old.is_signed_in()
    assert old.post("/sign-in", name=name, password=PASSWORD).status_code == 422
    assert old.post("/sign-in", name=name.upper(), password="a brand new password").status_code == 302


def test_sign_out_invalidates_copied_cookie(api):
    console, copy = (
        ConsoleHttpClient(api.url).accept_invitation(invite_user(api)[1]),
        ConsoleHttpClient(api.url),
    )
    copy.http.cookies.update(console.http.cookies)
    assert copy.is_signed_in()
    console.post("/sign-out")
    assert not copy.is_signed_in()


@pytest.mark.parametrize("next_url", ["//127.0.0.1:1", "/%5C127.0.0.1:1", "http://127.0.0.1:1"])
def test_sign_in_does_not_redirect_to_external_url(api, next_url):
    name, link = invite_user(api)
    ConsoleHttpClient(api.url).accept_invitation(link)
    response = ConsoleHttpClient(api.url).post(f"/sign-in?next={next_url}", name=name, password=PASSWORD)
    assert response.headers["Location"] == "/"


def test_disabling_user_invalidates_sessions_tokens_and_issued_links(api):
    name, console, member_api = create_member(api, "admin", "*")
    child = member_api.create_client("viewer", make_unique_name("child"))
    _, issued_link = invite_user(member_api, "admin", "*")
    assert child.get("/whoami")["person"] == name
    ConsoleHttpClient(api.url).accept_invitation(invite_user(api, "admin", "*")[1])

    update_user(api, name, disabled=True)
    assert not console.is_signed_in()
    assert console.post("/sign-in", name=name, password=PASSWORD).status_code == 422
    assert member_api.send_request("GET", "").status == child.send_request("GET", "").status == 401
    assert console.get(issued_link).status_code == 404
    assert api.post_expecting_error(f"/users/{name}/password-link")["code"] == "user_disabled"

    update_user(api, name, disabled=False)
    assert child.send_request("GET", "").status == 200
    assert not console.is_signed_in()


def test_role_downgrade_applies_immediately_to_sessions_and_tokens(api):
    name, console, member_api = create_member(api, "editor")
    member_api.publish(build_support_config())
    assert update_user(api, name, roles={api.namespace: "viewer"})["roles"] == {api.namespace: "viewer"}
    assert console.get(f"/n/{api.namespace}/edit").status_code == 403
    assert (
        member_api.post_expecting_error("publish", config=build_support_config("large"), reason="x")["code"]
        == "forbidden"
    )
    assert [token["state"] for token in api.get("tokens")["tokens"]] == ["limited"]
    update_user(api, name, roles={})
    assert member_api.send_request("GET", "").status == 403


@pytest.mark.parametrize(
    ("role", "scope"), [("admin", None), ("agent", None), ("viewer", "*"), ("viewer", "default")]
)
def test_token_role_cannot_exceed_creator_role(api, role, scope):
    console = ConsoleHttpClient(api.url).accept_invitation(invite_user(api, "editor")[1])
    page = console.post("/settings/tokens", name="mine", role=role, scope=scope or api.namespace, days="7")
    assert "cannot do more than you can" in page.text
    assert "gp_" not in page.text


def test_token_of_another_user_cannot_be_listed_revoked_or_impersonated(api):
    _, _, owner_api = create_member(api, "editor")
    (token,) = api.get("tokens")["tokens"]
    console = ConsoleHttpClient(api.url).accept_invitation(invite_user(api, "editor")[1])
    assert token["name"] not in console.get("/settings/tokens").text
    assert console.post(f"/settings/tokens/{token['id']}/revoke").status_code == 404
    duplicate = ApiTestClient(api.url, console.create_token("editor", api.namespace, token["name"]))
    assert duplicate.get("/whoami")["name"] != owner_api.get("/whoami")["name"]
    api.send_request("DELETE", f"tokens/{token['id']}")
    assert owner_api.send_request("GET", "").status == 401


def test_namespace_admin_is_limited_to_its_namespace(api):
    _, _, member_api = create_member(api, "admin")
    name, _ = invite_user(api, "viewer", "default")
    members = member_api.send_request("PUT", f"members/{name}", json={"role": "editor"}).json()["members"]
    assert {"name": name, "role": "editor", "everywhere": None, "disabled": False} in members
    for other in ("*", "default"):
        assert (
            member_api.send_request(
                "PUT", f"/namespaces/{other}/members/{name}", json={"role": "admin"}
            ).status
            == 403
        )
    assert name not in str(member_api.send_request("DELETE", f"members/{name}").json())
    assert (
        member_api.post("tokens", name=make_unique_name("agents"), role="agent")["namespace"] == api.namespace
    )
    foreign = api.post("/tokens", name=make_unique_name("wide"), role="viewer")
    assert member_api.send_request("DELETE", f"tokens/{foreign['id']}").status == 404


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"name": "Ada ada@example.com"}, "invalid_name"),
        ({"name": "ada\ufe0f"}, "invalid_name"),
        ({"name": "token:ci"}, "invalid_name"),
        ({"name": "refused", "roles": {"nowhere": "viewer"}}, "no_namespace"),
        ({"name": "refused", "roles": {"*": "agent"}}, "invalid_request"),
    ],
)
def test_invalid_invitation_is_rejected_atomically(server, body, code):
    assert server.api.post_expecting_error("/users", **body)["code"] == code
    assert body["name"] not in [user["name"] for user in server.api.get("/users")["users"]]


@pytest.mark.parametrize("server", ["sqlite"], indirect=True)
def test_database_stores_no_plaintext_secrets(server, api):
    _, _, member_api = create_member(api, "viewer")
    link_secret = invite_user(api)[1].rpartition("/")[2]
    stored = b"".join(file.read_bytes() for file in server.data_dir.glob("gearplane.db*"))
    assert api.namespace.encode() in stored
    assert not [secret for secret in (member_api.token, link_secret, PASSWORD) if secret.encode() in stored]


def test_audit_log_filters_by_actor_action_and_time(api):
    api.publish(build_support_config())
    api.create_client("editor", "Pipeline_1").publish(build_support_config("large"), force=True)
    api.post_release_action("rollback")
    rollback, second, _, _ = api.get("audit")["events"]

    def list_events(**query):
        return api.get("audit", **query)["events"]

    assert list_events(actor="pipeline_") == [second]
    assert list_events(actor="%") == list_events(action="rel") == []
    assert list_events(action="release.rollback") == [rollback]
    assert len(list_events(action="release")) == 3
    assert list_events(since=second["at"], until=rollback["at"]) == [second]


def test_last_active_admin_cannot_be_removed(plane):
    with plane.database.begin_write() as session:
        accounts.start_session(
            session, accounts.create_user(session, "ada", {"*": Role.ADMIN}, "tests"), "link"
        )
        users.invite_user(session, "invited", {"*": Role.ADMIN}, SERVER_ACTOR)
        accounts.start_session(
            session, accounts.create_user(session, "local", {"default": Role.ADMIN}, "t"), "link"
        )
    removals = [
        lambda session, user: users.set_disabled(session, user, True, SERVER_ACTOR),
        lambda session, user: users.set_role(session, user, "*", Role.EDITOR, SERVER_ACTOR),
        lambda session, user: users.replace_roles(session, user, {"default": Role.ADMIN}, SERVER_ACTOR),
    ]
    for remove in removals:
        with pytest.raises(ConflictError, match="no admin"), plane.database.begin_write() as session:
            remove(session, users.get_user(session, "ada"))
    with plane.database.begin_write() as session:
        assert users.build_view(users.get_user(session, "ada")).roles == {"*": Role.ADMIN}
        accounts.start_session(session, users.get_user(session, "invited"), "link")
        users.set_disabled(session, users.get_user(session, "ada"), True, SERVER_ACTOR)


def test_links_sessions_and_tokens_expire(plane, monkeypatch):
    with plane.database.begin_write() as session:
        user, link = users.invite_user(session, "ada", {}, SERVER_ACTOR)
        ticket = accounts.start_session(session, user, "link")
        token = tokens.create_token(session, "ci", Role.VIEWER, "*", 30, SERVER_ACTOR).secret

        def advance_clock(days):
            for module in (tickets, tokens):
                monkeypatch.setattr(module, "get_utc_now", lambda: get_utc_now() + timedelta(days=days))

        assert tickets.find_ticket(session, tickets.TicketPurpose.PASSWORD, link)
        assert accounts.find_session_actor(session, link) is None
        advance_clock(3)
        assert tickets.find_ticket(session, tickets.TicketPurpose.PASSWORD, link) is None
        assert accounts.find_session_actor(session, ticket)
        advance_clock(7)
        assert accounts.find_session_actor(session, ticket) is None
        assert tokens.authenticate_token(session, token)
        advance_clock(30)
        with pytest.raises(UnauthenticatedError, match="expired"):
            tokens.authenticate_token(session, token)
