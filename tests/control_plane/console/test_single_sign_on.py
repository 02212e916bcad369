"""Single sign-on in Chromium, against a real OpenID Connect provider on loopback."""

import socket
import subprocess
import sys

import pytest
import urllib3
from playwright.sync_api import expect

from tests.support.axe import assert_accessible
from tests.support.browser import create_first_account, open_checked_page
from tests.support.ports import find_free_port
from tests.support.server import ServeProcess
from tests.support.synchronization import wait_until
from tests.support.team import ConsoleHttpClient


@pytest.fixture
def issuer(pytestconfig):
    port = find_free_port()
    flags = [f"--port={port}", "--require-nonce=true", "--require-registration=true"]
    command = [sys.executable, "-m", "tests.control_plane.console.oidc_provider", *flags]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stderr=subprocess.DEVNULL) as process:

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(is_listening, 60)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.kill()


def test_single_sign_on_maps_identities_and_handles_provider_errors(
    tmp_path, issuer, browser, anonymous_page
):
    url, process = issuer
    port = find_free_port()
    client = urllib3.request(
        "POST", f"{url}/oauth2/clients", json={"redirect_uris": [f"http://127.0.0.1:{port}/sso/callback"]}
    ).json()
    settings = {"ISSUER": url, "CLIENT_ID": client["client_id"], "CLIENT_SECRET": client["client_secret"]}
    env = {f"GEARPLANE_OIDC_{name}": value for name, value in (settings | {"NAME": "Acme"}).items()}
    server = ServeProcess(tmp_path, f"--port={port}", env=env)
    server.url = f"http://127.0.0.1:{port}"
    # Stub the CDN stylesheet that the provider's pages request.
    anonymous_page.route(
        lambda address: not address.startswith("http://127.0.0.1:"), lambda route: route.fulfill()
    )

    def go_to_provider(path="/"):
        anonymous_page.context.clear_cookies()
        anonymous_page.goto(server.url + path)
        anonymous_page.get_by_role("link", name="Continue with Acme").click()

    def sign_in_with_sso(subject, path="/", **claims):
        assert urllib3.request("PUT", f"{url}/users/{subject}", json=claims).status < 300
        go_to_provider(path)
        anonymous_page.get_by_placeholder("sub").fill(subject)
        assert "code_challenge_method=S256" in anonymous_page.url
        anonymous_page.get_by_role("button", name="Authorize", exact=True).click()

    account = anonymous_page.locator(".menu.account summary")
    with server, open_checked_page(browser, base_url=server.url) as admin:
        create_first_account(admin, server, "admin@example.com")

        # A new user has no role until an admin assigns one.
        sign_in_with_sso("ada", email="Ada@example.com", email_verified=True)
        expect(anonymous_page.get_by_role("heading", name="Waiting for a role")).to_be_visible()
        admin.goto("/settings/users/ada@example.com")
        admin.get_by_role("combobox", name="default").select_option("viewer")
        admin.get_by_role("button", name="Save roles").click()
        expect(admin.get_by_role("status")).to_contain_text("are saved")
        anonymous_page.get_by_role("link", name="Check again").click()
        anonymous_page.wait_for_url("**/n/default")

        # The subject claim identifies the user, who is redirected to the requested page.
        sign_in_with_sso("ada", "/settings/tokens", email="renamed@example.com", email_verified=True)
        anonymous_page.wait_for_url("**/settings/tokens")
        expect(account).to_have_text("ada@example.com")

        # An unverified email address gets a separate account with no role.
        sign_in_with_sso("mallory", email="admin@example.com", email_verified=False)
        expect(account).to_contain_text("admin.sso-")
        expect(anonymous_page.get_by_role("heading", name="Waiting for a role")).to_be_visible()

        # The last admin cannot be demoted.
        admin.goto("/settings/users/admin@example.com")
        admin.get_by_role("combobox", name="All namespaces").select_option("editor")
        admin.get_by_role("button", name="Save roles").click()
        expect(admin.get_by_role("alert")).to_contain_text("would leave no admin")

        server.api.send_request("PATCH", "/users/ada@example.com", json={"disabled": True})
        sign_in_with_sso("ada")
        expect(anonymous_page.get_by_role("alert")).to_contain_text("account is disabled")
        assert_accessible(anonymous_page)

        go_to_provider()
        anonymous_page.get_by_role("button", name="Deny").click()
        expect(anonymous_page.get_by_role("alert")).to_contain_text("did not sign you in")

        # An authorization code that was issued to another browser is rejected.
        other_client = ConsoleHttpClient(server.url)
        authorization = other_client.http.post(
            other_client.get("/sso").headers["Location"], {"sub": "mallory"}, allow_redirects=False
        )
        anonymous_page.goto(authorization.headers["Location"])
        expect(anonymous_page.get_by_role("alert")).to_contain_text("began in another browser")

        process.kill()
        process.wait()
        assert other_client.get(authorization.headers["Location"]).headers["Location"] == "/sign-in"
        assert "Single sign-on failed" in other_client.get("/sign-in").text
        assert client["client_secret"] not in server.output
