"""Admin recovery, and deployment behind a TLS proxy."""

import re
import ssl

import pytest
import trustme

from control_plane.server.lifecycle import run_server
from runtime_agent.errors import GearplaneError
from tests.control_plane.operations.commands import run_command
from tests.support.browser import PASSWORD
from tests.support.proxy import TcpProxy
from tests.support.server import ServeProcess
from tests.support.team import ConsoleHttpClient, invite_user, make_unique_name


def create_recovery_link(server, name):
    result = run_command("recover-admin", name, "--data-dir", server.data_dir, env=server.database_env)
    assert result.exit_code == 0, result.output
    return re.search(r"http\S+", result.output)[0]


def test_recover_admin_enables_disabled_user_while_server_runs(server, api):
    name, _ = invite_user(api)
    api.send_request("PATCH", f"/users/{name}", json={"disabled": True})
    console = ConsoleHttpClient(server.url).accept_invitation(create_recovery_link(server, name))
    assert console.get("/settings/users").status_code == 200
    alerts = server.api.get("/audit", action="alert.admin_recovered")["events"]
    assert {"user": name} in [alert["details"] for alert in alerts]


def test_recover_admin_reports_new_account(server):
    result = run_command(
        "recover-admin", make_unique_name("typo"), "--data-dir", server.data_dir, env=server.database_env
    )
    assert "that is a new admin" in result.output


def test_recover_admin_creates_nothing_in_wrong_directory(tmp_path):
    result = run_command("recover-admin", "ada", "--data-dir", tmp_path)
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "no server has run in" in result.output


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ({"public_url": "localhost"}, "must be a scheme and a host"),
        ({"public_url": "https://localhost/gearplane"}, "with no path"),
        ({"trusted_proxy": "nginx"}, "must be one IP address"),
    ],
)
def test_invalid_setting_is_rejected_before_startup(tmp_path, setting, expected_message):
    with pytest.raises(GearplaneError, match=expected_message), run_server(tmp_path / "data", **setting):
        pass
    assert not (tmp_path / "data").exists()


def test_cookies_are_http_only_and_same_site(api):
    cookies = (
        ConsoleHttpClient(api.url)
        .post(invite_user(api)[1], password=PASSWORD)
        .raw.headers.getlist("Set-Cookie")
    )
    assert len(cookies) == 2
    assert all("HttpOnly" in cookie and "SameSite=" in cookie for cookie in cookies)


class TlsProxy(TcpProxy):
    def __init__(self, upstream_url, authority):
        super().__init__(upstream_url)
        self.url = self.url.replace("http:", "https:")
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self._tls)

    def get_request(self):
        connection, address = super().get_request()
        return self._tls.wrap_socket(connection, server_side=True), address


def test_tls_proxy_deployment_and_offline_admin_recovery(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    database = f"--database-url=sqlite:///{tmp_path / 'own.db'}"
    server = ServeProcess(tmp_path, "--trusted-proxy=127.0.0.1", database)
    with TlsProxy(server.url, authority) as proxy:
        server.command.append(f"--public-url={proxy.url}/")
        with server:
            assert server.setup_link.startswith(f"{proxy.url}/setup/")
            name, link = invite_user(server.api)
            assert link.startswith(f"{proxy.url}/password/")
            console = ConsoleHttpClient(proxy.url, verify=str(tmp_path / "ca.pem")).accept_invitation(link)
            assert console.is_signed_in()
            assert [(c.secure, c.name[:7]) for c in console.http.cookies] == [(True, "__Host-")] * 2
            assert "max-age" in console.get("/settings").headers["Strict-Transport-Security"]

            console.http.headers["X-Forwarded-For"] = "192.0.2.9, 192.0.2.1"
            console.post("/sign-in", name=name, password="a wrong guess")
            (event,) = server.api.get("/audit", action="user.sign_in_refused")["events"]
            assert event["details"]["address"] == "192.0.2.1"

            direct_console = ConsoleHttpClient(server.url)
            direct_console.http.headers["Origin"] = server.url
            assert f"The console is at {proxy.url}" in direct_console.post("/sign-in", name=name).text

    assert (
        "give this command the same one"
        in run_command("recover-admin", name, "--data-dir", server.data_dir).output
    )
    recovered = run_command("recover-admin", name, "--data-dir", server.data_dir, database)
    assert f"{name} is an admin" in recovered.output
    assert f"{proxy.url}/password/" in recovered.output
