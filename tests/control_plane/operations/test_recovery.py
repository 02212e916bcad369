"""Restores that keep revocations or replace a damaged file, and a full disk."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from tests.control_plane.operations.commands import (
    get_server_options,
    run_doctor,
    run_expecting_failure,
    run_successfully,
)
from tests.support.browser import PASSWORD
from tests.support.configs import build_support_config
from tests.support.server import ApiTestClient, ServeProcess
from tests.support.team import ConsoleHttpClient, WebhookReceiver, invite_user


def revoke_token(api, name):
    (token,) = (token for token in api.get("/tokens")["tokens"] if token["name"] == name)
    assert api.send_request("DELETE", f"/tokens/{token['id']}").status == 200


def run_restore(*arguments):
    return json.loads(run_successfully("restore", *arguments, "--json"))


def can_sign_in(server, name, password):
    return ConsoleHttpClient(server.url).post("/sign-in", name=name, password=password).status_code == 302


def test_restore_keeps_every_kind_of_revocation(database_url, tmp_path):
    file = tmp_path / "backup.gz"
    with ServeProcess(tmp_path, database=database_url) as server, WebhookReceiver() as receiver:
        api, options = server.api, get_server_options(server)
        leaked = api.create_client("admin", "leaked")
        (disabled, _), (demoted, _), (reset, link) = (invite_user(api, "editor") for _ in range(3))
        old_session = ConsoleHttpClient(server.url).accept_invitation(link)
        unaffected_session = ConsoleHttpClient(server.url).accept_invitation(invite_user(api)[1])
        webhook = api.post("/webhooks", name="former-vendor", url=receiver.url)
        run_successfully("backup", file, *options)

        revoke_token(api, "leaked")
        api.send_request("PATCH", f"/users/{disabled}", json={"disabled": True})
        api.send_request("PATCH", f"/users/{demoted}", json={"roles": {"default": "viewer"}})
        new_link = api.post(f"/users/{reset}/password-link")["link"]
        ConsoleHttpClient(server.url).accept_invitation(new_link, "another password")
        api.send_request("DELETE", f"/webhooks/{webhook['id']}")
        api.post("protection", protected=True)
        server.stop()

        first = run_restore(file, "--replace", *options)
        assert (len(first["kept_revocations"]), first["live_credentials"]) == (6, [])
        assert run_restore(file, "--replace", *options) == first
        server.start()
        assert leaked.send_request("GET", "/whoami").status == 401
        users = {user["name"]: user for user in api.get("/users")["users"]}
        assert (users[disabled]["disabled"], users[demoted]["roles"]) == (True, {"default": "viewer"})
        assert (old_session.is_signed_in(), unaffected_session.is_signed_in()) == (False, True)
        assert not can_sign_in(server, reset, PASSWORD)
        assert can_sign_in(server, reset, "another password")
        assert api.get("/webhooks")["webhooks"][0]["paused"]
        assert api.post("review", config=build_support_config())["needs_approval"]
        assert len(api.get("/audit", action="token.revoke")["events"]) == 1

    listing = run_successfully("restore", file, "--data-dir", tmp_path / "new")
    for credential in ("token leaked (admin in *", f"user {disabled} (editor in default)", "former-vendor"):
        assert credential in listing


def test_restore_of_newer_backup_or_before_a_token_existed_revives_nothing(tmp_path):
    older, newer = tmp_path / "older.gz", tmp_path / "newer.gz"
    with ServeProcess(tmp_path, database="sqlite") as server:
        name, link = invite_user(server.api)
        ConsoleHttpClient(server.url).accept_invitation(link)
        run_successfully("backup", older, *get_server_options(server))
        leaked = server.api.create_client("admin", "leaked")
        link = server.api.post(f"/users/{name}/password-link")["link"]
        ConsoleHttpClient(server.url).accept_invitation(link, "another password")
        run_successfully("backup", newer, *get_server_options(server))
        revoke_token(server.api, "leaked")
        server.stop()

        run_restore(older, "--data-dir", tmp_path / "new")
        assert run_restore(newer, "--replace", "--data-dir", tmp_path / "new")["kept_revocations"] == []
        for file in (older, newer):
            run_restore(file, "--replace", *get_server_options(server))
        server.start()
        assert leaked.send_request("GET", "/whoami").status == 401
        assert can_sign_in(server, name, "another password")


@pytest.fixture(scope="module")
def stopped_installation(tmp_path_factory):
    """A directory with a backup, and a data directory in which a token was revoked after that backup."""
    directory = tmp_path_factory.mktemp("installation")
    with ServeProcess(directory, database="sqlite") as server:
        server.api.publish(build_support_config())
        server.api.create_client("admin", "leaked")
        run_successfully("backup", directory / "backup.gz", *get_server_options(server))
        revoke_token(server.api, "leaked")
        server.stop()
    return directory


@pytest.mark.parametrize("damage", ["header", "truncated", "versions", "tokens"])
def test_restore_sets_damaged_sqlite_file_aside(stopped_installation, tmp_path, damage):
    file, backup = tmp_path / "gearplane.db", stopped_installation / "backup.gz"
    shutil.copy(stopped_installation / "data" / "gearplane.db", file)
    with closing(sqlite3.connect(file)) as connection:
        (page_size,) = connection.execute("PRAGMA page_size").fetchone()
        root_pages = dict(connection.execute("SELECT name, rootpage FROM sqlite_schema"))
    with file.open("r+b") as content:
        if damage == "truncated":
            content.truncate(file.stat().st_size // 2 + 100)
        else:
            content.seek((root_pages.get(damage, 1) - 1) * page_size)
            content.write(b"\xff" * page_size)
    damaged_content, options = file.read_bytes(), ("--data-dir", tmp_path)
    assert "restore FILE --replace" in run_doctor(*options)
    assert "is damaged. Add --replace" in run_expecting_failure("restore", backup, *options)
    truncated_backup = backup.read_bytes()[:-9]
    assert "corrupt" in run_expecting_failure("restore", "-", "--replace", *options, stdin=truncated_backup)
    assert file.read_bytes() == damaged_content

    result = run_restore(backup, "--replace", *options)
    assert (tmp_path / result["damaged_file"]).read_bytes() == damaged_content
    assert " database:" not in run_doctor(*options)
    assert file.stat().st_mode & 0o777 == 0o600
    if damage == "versions":
        assert result["kept_revocations"] == ["token leaked stays revoked"]
    else:
        assert any(line.startswith("token leaked") for line in result["live_credentials"])


def test_full_disk_is_named_by_api_console_doctor_and_serve(tmp_path, pytestconfig):
    """Run `check_full_disk` in a private mount namespace, on a small tmpfs."""
    prefix = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c"]
    mount = 'mount -t tmpfs -o size=400m tmpfs "$0"'
    (tmp_path / "data").mkdir()
    program = f"import pathlib, {__name__} as tests; tests.check_full_disk(pathlib.Path({str(tmp_path)!r}))"
    command = [*prefix, f'{mount} && exec "$@"', tmp_path / "data", sys.executable, "-c", program]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)


def fill_disk(directory):
    with (directory / "filler").open("ab") as filler:
        while free_bytes := shutil.disk_usage(directory).free:
            with suppress(OSError):  # the server may have used some of the space since
                os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, free_bytes)


def check_full_disk(directory):
    with ServeProcess(directory, database="sqlite") as server:
        api, options = server.api, get_server_options(server)
        console = ConsoleHttpClient(server.url).accept_invitation(invite_user(api, "admin", "*")[1])
        api.publish(build_support_config())
        fill_disk(server.data_dir)
        # The text is larger than the reusable part of the write-ahead log.
        source = f"# {'x' * 900_000}\n{json.dumps(build_support_config('large'))}"
        result = ApiTestClient(server.url, api.token).run_cli("publish", "-", "-m", "test", stdin=source)
        assert (result.exit_code, "disk is full" in result.stderr) == (1, True), result.output
        assert api.get()["stable"]["number"] == 1
        pages = (console.post("/settings/namespaces", name=f"name-{index}") for index in range(500))
        assert "disk is full" in next(page for page in pages if page.status_code == 503).text
        assert f"problem server: The disk of {server.data_dir} is full" in run_doctor(*options)

        (server.data_dir / "filler").unlink()
        assert api.publish(source)["changed"]
        server.stop()
        fill_disk(server.data_dir)
        assert "is full" in run_doctor(*options)
        assert server.launch().process.wait(60) == 1
        assert "No space left" in server.output or "disk is full" in server.output, server.output
        assert "Traceback" not in server.output
