"""Calls every route as every type of caller, and compares the authorized callers with the expected ones."""

import re
from pathlib import Path

import pytest
from flask import jsonify

from control_plane import namespaces
from control_plane.access import accounts, tickets, tokens
from control_plane.access.permissions import SERVER_ACTOR, Permission, Role
from control_plane.console.sessions import require_session_actor
from control_plane.releases.plans import Publication
from control_plane.request_context import enforce_access, require_access
from control_plane.server.app import create_app
from control_plane.versions.draft import Draft
from tests.support.configs import build_support_config
from tests.support.team import extract_csrf_token, make_unique_name

NAMESPACE = "primary"
PLACEHOLDER = re.compile(r"<(?:(?P<converter>\w+)(?:\((?P<arguments>.*?)\))?:)?(?P<name>\w+)>")
CALLERS = {
    "anonymous": None,
    "no role": {},
    "other namespace admin": {"other": Role.ADMIN},
    "other namespace agent": {"other": Role.AGENT},
    "agent": {NAMESPACE: Role.AGENT},
    "viewer": {NAMESPACE: Role.VIEWER},
    "viewer everywhere": {"*": Role.VIEWER},
    "editor": {NAMESPACE: Role.EDITOR},
    "editor everywhere": {"*": Role.EDITOR},
    "namespace admin": {NAMESPACE: Role.ADMIN},
    "admin": {"*": Role.ADMIN},
}

ADMINS = frozenset({"admin"})
NAMESPACE_ADMINS = ADMINS | {"namespace admin"}
AGENTS = NAMESPACE_ADMINS | {"agent"}
EDITORS = NAMESPACE_ADMINS | {"editor", "editor everywhere"}
VIEWERS = EDITORS | {"viewer", "viewer everywhere"}
ANY_ROLE = VIEWERS | {"other namespace admin"}
SIGNED_IN = frozenset(CALLERS) - {"anonymous"}
ANYONE = frozenset(CALLERS)
AUDIENCES = {name: value for name, value in globals().items() if isinstance(value, frozenset)}

# The routes that are exceptions to the defaults in `get_expected_audience`.
AUDIENCE_OVERRIDES = {
    "GET /n/<namespace>/drafts/<tag>/review": EDITORS,
    "GET /healthz": ANYONE,
    "GET /readyz": ANYONE,
    "GET /static/<filename>": ANYONE,
    "GET /sign-in": ANYONE,
    "POST /sign-in": ANYONE,
    "GET /sso": ANYONE,
    "GET /sso/callback": ANYONE,
    "GET /demo/<secret>": ANYONE,
    "GET /setup/<secret>": ANYONE,
    "POST /setup/<secret>": ANYONE,
    "GET /password/<secret>": ANYONE,
    "POST /password/<secret>": ANYONE,
    "GET /metrics": ANY_ROLE,
    "GET /": ANY_ROLE,
    "POST /sign-out": SIGNED_IN,
    "GET /settings": SIGNED_IN,
    "POST /settings": SIGNED_IN,
    "GET /settings/audit": SIGNED_IN,
    "GET /settings/namespaces": SIGNED_IN,
    "GET /settings/tokens": SIGNED_IN,
    "POST /settings/tokens": SIGNED_IN,
    "POST /settings/tokens/<token_id>/revoke": SIGNED_IN,
    "GET /settings/namespaces/<namespace>": NAMESPACE_ADMINS,
    "POST /settings/namespaces/<namespace>": NAMESPACE_ADMINS,
    "GET /n/<namespace>/profile": EDITORS,
    "POST /n/<namespace>/connect": NAMESPACE_ADMINS,
    "GET /n/<namespace>/edit": EDITORS,
    "GET /n/<namespace>/edit/remedy": EDITORS,
    "GET /n/<namespace>/draft/writer": EDITORS,
    "POST /n/<namespace>/playground": VIEWERS,
    "POST /n/<namespace>/conflict": NAMESPACE_ADMINS,
    "POST /n/<namespace>/protection": NAMESPACE_ADMINS,
    "POST /api/v1/namespaces/<namespace>/protection": NAMESPACE_ADMINS,
    "POST /api/v1/namespaces/<namespace>/keys": NAMESPACE_ADMINS,
    "PATCH /api/v1/namespaces/<namespace>/keys/<name>": NAMESPACE_ADMINS,
    "POST /api/v1/namespaces/<namespace>/keys/<name>/rotate": NAMESPACE_ADMINS,
    "POST /api/v1/namespaces/<namespace>/keys/<name>/revoke": NAMESPACE_ADMINS,
    "POST /api/v1/namespaces/<namespace>/teams": NAMESPACE_ADMINS,
    "GET /n/<namespace>/new-key": NAMESPACE_ADMINS,
    "POST /n/<namespace>/new-key": NAMESPACE_ADMINS,
    "POST /n/<namespace>/keys/<name>": NAMESPACE_ADMINS,
    "POST /n/<namespace>/keys/<name>/rotate": NAMESPACE_ADMINS,
    "POST /n/<namespace>/keys/<name>/revoke": NAMESPACE_ADMINS,
    "GET /n/<namespace>/team": NAMESPACE_ADMINS,
    "POST /n/<namespace>/team": NAMESPACE_ADMINS,
    "GET /api/v1/config.schema.json": SIGNED_IN,
    "GET /api/v1/openapi.json": SIGNED_IN,
    "GET /api/v1/namespaces": SIGNED_IN,
    "GET /api/v1/whoami": SIGNED_IN,
    "POST /api/v1/namespaces/<namespace>/conflict": NAMESPACE_ADMINS,
    "POST /api/v1/namespaces/<namespace>/explain": VIEWERS,
    "POST /api/v1/namespaces/<namespace>/review": VIEWERS,
    "POST /api/v1/namespaces/<namespace>/what-if": VIEWERS,
    "POST /api/v1/namespaces/<namespace>/reports": AGENTS,
    "POST /api/v1/namespaces/<namespace>/requests": AGENTS,
    "GET /api/v1/namespaces/<namespace>/documents/<name>": AGENTS,
    "GET /api/v1/namespaces/<namespace>/members": NAMESPACE_ADMINS,
    "PUT /api/v1/namespaces/<namespace>/members/<name>": NAMESPACE_ADMINS,
    "DELETE /api/v1/namespaces/<namespace>/members/<name>": NAMESPACE_ADMINS,
    "GET /api/v1/namespaces/<namespace>/tokens": NAMESPACE_ADMINS,
    "POST /api/v1/namespaces/<namespace>/tokens": NAMESPACE_ADMINS,
    "DELETE /api/v1/namespaces/<namespace>/tokens/<token_id>": NAMESPACE_ADMINS,
}


def get_expected_audience(route):
    """Return the callers allowed on `route`.

    By default, a namespace's viewers read and its editors write, and other routes require an install-wide
    admin.
    """
    if route in AUDIENCE_OVERRIDES:
        return AUDIENCE_OVERRIDES[route]
    if "<namespace>" in route:
        return VIEWERS if route.startswith("GET ") else EDITORS
    return ADMINS


def get_sample_value(match):
    """Return a value for one URL placeholder. Ids refer to no resource, so requests change nothing."""
    if match["name"] == "namespace":
        return NAMESPACE
    if match["converter"] == "any":
        return min(re.findall(r"[\w.-]+", match["arguments"]))
    return "999999" if match["converter"] == "int" else "x"


def iter_routes(app):
    """Yield the name, the method and a sample path of each route."""
    adapter = app.url_map.bind("localhost")
    for rule in app.url_map.iter_rules():
        pattern, path = (
            PLACEHOLDER.sub(r"<\g<name>>", rule.rule),
            PLACEHOLDER.sub(get_sample_value, rule.rule),
        )
        for method in sorted(rule.methods - {"HEAD", "OPTIONS"}):
            assert adapter.match(path, method)[0] == rule.endpoint
            yield f"{method} {pattern}", method, path


class RouteCaller:
    """A test client with a browser session unless it is an agent, and a token unless it has no role."""

    def __init__(self, plane, app, roles):
        self.plane, self.client, self.user, self.token = plane, app.test_client(), None, None
        self.anonymous = roles is None
        with plane.database.begin_write() as session:
            for namespace, role in (roles or {}).items():
                self.token = tokens.create_token(
                    session, make_unique_name("token"), role, namespace, 1, SERVER_ACTOR
                ).secret
            if roles is not None and Role.AGENT not in roles.values():
                self.user = accounts.create_user(
                    session, make_unique_name("user"), roles, SERVER_ACTOR.name
                ).name
        self.sign_in()

    def sign_in(self):
        if self.user:
            with self.plane.database.begin_write() as session:
                secret = tickets.issue_ticket(
                    session, tickets.TicketPurpose.DEMO, accounts.find_user(session, self.user)
                )
            self.client.get(f"/demo/{secret}")
        self.csrf = extract_csrf_token(self.client.get("/sign-in").text)

    def has_credentials_for(self, path):
        return self.anonymous or bool(self.token if _is_token_route(path) else self.user)

    def is_authorized(self, method, path):
        if _is_token_route(path):
            request = {"headers": {"Authorization": f"Bearer {self.token}"} if self.token else {}, "json": {}}
        else:
            request = {"data": {"csrf_token": self.csrf}}
        with self.client.open(path, method=method, **request) as response:
            assert response.status_code < 500, f"{method} {path} fails on an empty request"
            assert response.status_code != 400 or "earlier sign-in" not in response.text
        if path == "/sign-out" and self.user:
            self.sign_in()
            return response.status_code == 302
        return response.status_code not in (401, 403) and not (response.location or "").startswith("/sign-in")


def _is_token_route(path):
    return path.startswith("/api/") or path == "/metrics"


@pytest.fixture
def app(plane):
    with plane.database.begin_write() as session:
        for name in (NAMESPACE, "other"):
            namespaces.create_namespace(session, name, SERVER_ACTOR.name)
    return create_app(plane)


def find_mismatches(plane, app, route_filter=""):
    """Return an AUDIENCE_OVERRIDES line for each route whose authorized callers are not as expected."""
    callers = {name: RouteCaller(plane, app, roles) for name, roles in CALLERS.items()}
    lines = []
    for route, method, path in iter_routes(app):
        if route_filter not in route:
            continue
        applicable = {name for name, caller in callers.items() if caller.has_credentials_for(path)}
        authorized = {name for name in applicable if callers[name].is_authorized(method, path)}
        if authorized != get_expected_audience(route) & applicable:
            names = [name for name, audience in AUDIENCES.items() if audience & applicable == authorized]
            lines.append(f'    "{route}": {names[0] if names else authorized},')
    return lines


def test_each_route_authorizes_exactly_its_audience(plane, app):
    plane.releases.publish_config(
        NAMESPACE, Publication(Draft.from_source(str(build_support_config())), "tests", "a test")
    )
    mismatches = find_mismatches(plane, app)
    assert not mismatches, "\n".join(
        [f"If this access is intended, add to AUDIENCE_OVERRIDES in {Path(__file__).name}:", *mismatches]
    )


def test_each_console_and_api_view_declares_access(app):
    views = {name: view for name, view in app.view_functions.items() if name.startswith(("api.", "console."))}
    undeclared = [name for name, view in views.items() if not hasattr(view, "access")]
    assert undeclared == ["console.static"], "add @require_access(...) to the others"


def test_overly_permissive_route_is_detected(plane, app):
    @app.get("/misconfigured/open")
    def serve_without_check():
        return jsonify({})

    @app.post("/misconfigured/<namespace>")
    @require_access(Permission.VIEW)
    def serve_with_weak_check(namespace):
        enforce_access(require_session_actor)
        return jsonify({})

    assert sorted(find_mismatches(plane, app, route_filter="/misconfigured/")) == [
        '    "GET /misconfigured/open": ANYONE,',
        '    "POST /misconfigured/<namespace>": VIEWERS,',
    ]


def test_console_rejects_mutation_without_session_csrf_token(plane, app):
    admin, other = (RouteCaller(plane, app, CALLERS["admin"]) for _ in range(2))
    changes = [
        (method, path)
        for _, method, path in iter_routes(app)
        if method != "GET" and not _is_token_route(path)
    ]
    assert ("POST", f"/n/{NAMESPACE}/rollback") in changes
    for method, path in changes:
        for form in ({}, {"csrf_token": other.csrf}):
            response = admin.client.open(path, method=method, data=form)
            assert response.status_code == 400, path
            assert "earlier sign-in" in response.text, path


def test_api_rejects_cookies_and_console_rejects_tokens(plane, app):
    admin = RouteCaller(plane, app, CALLERS["admin"])
    assert admin.client.get("/api/v1/users").status_code == 401
    with_token = app.test_client().get("/settings/users", headers={"Authorization": f"Bearer {admin.token}"})
    assert with_token.location.startswith("/sign-in")
