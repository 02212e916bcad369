"""Single sign-on against a provider on loopback that divides its claims as Okta and Entra do."""

import html
import re
import time
from urllib.parse import parse_qs, urlsplit

import flask
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from tests.support.server import ServeProcess
from tests.support.team import ConsoleHttpClient, invite_user
from tests.support.wsgi import serve_wsgi_app


class FakeProvider:
    """Issues `token_claims` in the ID token and `userinfo` at its endpoint. The code is the nonce."""

    def __init__(self):
        self.token_claims, self.userinfo = {}, {}
        self._key = RSAKey.generate_key(auto_kid=True)
        self.app = flask.Flask(__name__)
        self.app.route("/<path:path>", methods=["GET", "POST"])(self._respond)

    def _respond(self, path):
        issuer = flask.request.host_url.rstrip("/")
        if path == "keys":
            return {"keys": [self._key.as_dict(private=False)]}
        if path == "userinfo":
            return self.userinfo or flask.abort(503)
        if path == "token":
            now = int(time.time())
            claims = {"iss": issuer, "aud": "client", "iat": now, "exp": now + 600}
            claims |= {"nonce": flask.request.form["code"], **self.token_claims}
            id_token = jwt.encode({"alg": "RS256", "kid": self._key.kid}, claims, self._key)
            return {"access_token": "unused", "token_type": "Bearer", "id_token": id_token}
        endpoints = {
            f"{name}_endpoint": f"{issuer}/{name}" for name in ("authorization", "token", "userinfo")
        }
        return {"issuer": issuer, "jwks_uri": f"{issuer}/keys", **endpoints}


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    provider = FakeProvider()
    with serve_wsgi_app(provider.app) as issuer:
        settings = {
            "ISSUER": issuer,
            "CLIENT_ID": "client",
            "CLIENT_SECRET": "s",
            "ALLOWED_DOMAINS": "example.com",
        }
        env = {f"GEARPLANE_OIDC_{name}": value for name, value in settings.items()}
        with ServeProcess(tmp_path_factory.mktemp("server"), env=env) as server:
            yield server, provider


def sign_in(installation, token_claims, userinfo, invitation=None):
    """Complete the code flow, and return the text of the account page, or None if sign-in was refused."""
    server, provider = installation
    provider.token_claims, provider.userinfo = token_claims, userinfo
    client, path = ConsoleHttpClient(server.url), "/sso"
    if invitation:
        path = html.unescape(re.search(r'href="(/sso[^"]+)"', client.get(invitation).text)[1])
        assert ConsoleHttpClient(server.url).get(path).status_code == 400, "the link needs its own session"
    query = parse_qs(urlsplit(client.get(path).headers["Location"]).query)
    assert client.get(f"/sso/callback?code={query['nonce'][0]}&state={query['state'][0]}").status_code == 302
    return client.get("/settings").text if client.is_signed_in() else None


def test_okta_verification_is_read_from_userinfo(installation):
    name, _ = invite_user(installation[0].api)
    claims = {"sub": name, "email": name}
    for userinfo in (
        claims | {"email_verified": False},
        claims | {"email_verified": True, "sub": "other"},
        {"sub": name, "email_verified": True},
        None,
    ):
        assert sign_in(installation, claims, userinfo) is None
    assert name in sign_in(installation, claims, claims | {"email_verified": True})
    assert name in sign_in(installation, claims, None)


@pytest.mark.parametrize("value", [True, "1"])
def test_entra_verification_is_read_from_xms_edov(installation, value):
    name, _ = invite_user(installation[0].api)
    claims = {"sub": name, "email": name}
    assert sign_in(installation, claims | {"xms_edov": False}, claims) is None
    assert sign_in(installation, {"sub": name, "xms_edov": value}, claims) is None
    assert name in sign_in(installation, claims | {"xms_edov": value}, claims)


def test_invitation_links_an_identity_with_no_verification_claim(installation):
    name, invitation = invite_user(installation[0].api)
    claims = {"sub": name, "email": name}
    assert sign_in(installation, claims, claims) is None
    assert name in sign_in(installation, claims, claims, invitation)
    assert name in sign_in(installation, claims, claims)
    assert ConsoleHttpClient(installation[0].url).get(invitation).status_code == 404

    stranger = claims | {"sub": "stranger"}
    assert sign_in(installation, stranger, stranger) is None
    _, other_invitation = invite_user(installation[0].api)
    assert sign_in(installation, claims, claims, other_invitation) is None
    assert ConsoleHttpClient(installation[0].url).get(other_invitation).status_code == 200
