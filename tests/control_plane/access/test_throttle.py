"""Password attempts are rate-limited without locking out the account's owner."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug.security import generate_password_hash

from control_plane.access import accounts, passwords, throttle
from control_plane.access.permissions import Role
from control_plane.db.engine import get_utc_now
from control_plane.server.app import create_app
from tests.support.browser import PASSWORD
from tests.support.team import extract_csrf_token

SIGNED_IN, REJECTED, THROTTLED = 302, 422, 429
# Addresses reserved for documentation. They only label requests made inside this process.
OWNER_ADDRESS, ATTACKER_ADDRESS = "192.0.2.1", "192.0.2.66"


@pytest.fixture
def app(plane, monkeypatch):
    frozen_time = get_utc_now()
    monkeypatch.setattr(throttle, "get_utc_now", lambda: frozen_time)
    with plane.database.begin_write() as session:
        for name in ("ada", "eve", *(f"user{number}" for number in range(throttle.MAX_PER_ADDRESS))):
            user = accounts.create_user(session, name, {"*": Role.VIEWER}, "tests")
            # one iteration, for speed
            user.password_hash = generate_password_hash(PASSWORD, "pbkdf2:sha256:1")
    return create_app(plane)


def attempt_sign_in(browser, address, name="ada", password=PASSWORD):
    form = {
        "name": name,
        "password": password,
        "csrf_token": extract_csrf_token(browser.get("/sign-in").text),
    }
    return browser.post("/sign-in", data=form, environ_base={"REMOTE_ADDR": address})


def submit_wrong_passwords(app, count, address=ATTACKER_ADDRESS, name="ada"):
    return [
        attempt_sign_in(app.test_client(), address, name, "a wrong guess").status_code for _ in range(count)
    ]


def test_client_is_throttled_for_one_minute_after_five_failures(app, monkeypatch):
    assert submit_wrong_passwords(app, 20) == [REJECTED] * 5 + [THROTTLED] * 15
    response = attempt_sign_in(app.test_client(), ATTACKER_ADDRESS, " ADA ")
    assert (response.status_code, response.headers["Retry-After"]) == (THROTTLED, "60")
    assert "Try again in 60 seconds" in response.text
    later = throttle.get_utc_now() + throttle.WINDOW
    monkeypatch.setattr(throttle, "get_utc_now", lambda: later)
    assert attempt_sign_in(app.test_client(), ATTACKER_ADDRESS).status_code == SIGNED_IN


def test_throttled_address_does_not_block_owner_at_another_address(app):
    assert submit_wrong_passwords(app, 40)[-1] == THROTTLED
    assert attempt_sign_in(app.test_client(), OWNER_ADDRESS).status_code == SIGNED_IN


def test_distributed_attempts_are_throttled_except_in_known_browser(app):
    owner_browser, other_browser = app.test_client(), app.test_client()
    assert (
        attempt_sign_in(owner_browser, OWNER_ADDRESS).status_code
        == attempt_sign_in(other_browser, OWNER_ADDRESS, "eve").status_code
        == SIGNED_IN
    )
    distributed_statuses = [
        status for host in range(1, 8) for status in submit_wrong_passwords(app, 5, f"198.51.100.{host}")
    ]
    assert distributed_statuses.count(REJECTED) == throttle.MAX_PER_NAME
    assert attempt_sign_in(other_browser, OWNER_ADDRESS).status_code == THROTTLED
    assert attempt_sign_in(owner_browser, "198.51.100.1").status_code == SIGNED_IN
    statuses = [
        attempt_sign_in(owner_browser, OWNER_ADDRESS, password="a wrong guess").status_code for _ in range(6)
    ]
    assert statuses == [REJECTED] * 5 + [THROTTLED]


def test_attempts_are_limited_per_network_across_names(app):
    for number in range(throttle.MAX_PER_ADDRESS):
        assert submit_wrong_passwords(app, 1, f"2001:db8::{number}", f"user{number}") == [REJECTED]
    assert submit_wrong_passwords(app, 1, "2001:db8::ffff") == [THROTTLED]
    assert submit_wrong_passwords(app, 1, "2001:db8:1::1") == [REJECTED]


def test_unknown_and_known_names_get_same_responses(app):
    assert submit_wrong_passwords(app, 6, name="nobody") == submit_wrong_passwords(app, 6, name="ada")


def test_successful_attempts_are_not_counted(app):
    assert {attempt_sign_in(app.test_client(), OWNER_ADDRESS).status_code for _ in range(8)} == {SIGNED_IN}


def test_concurrent_attempts_do_not_exceed_limit(app):
    with ThreadPoolExecutor(8) as pool:
        statuses = [
            status
            for batch in pool.map(lambda _: submit_wrong_passwords(app, 2), range(8))
            for status in batch
        ]
    assert statuses.count(REJECTED) == 5


def test_password_change_attempts_are_throttled(app):
    browser = app.test_client()
    attempt_sign_in(browser, OWNER_ADDRESS)
    token = extract_csrf_token(browser.get("/settings").text)
    form = {"current": "a wrong guess", "new": "n" * passwords.MIN_LENGTH, "csrf_token": token}
    pages = [browser.post("/settings", data=form).text for _ in range(6)]
    assert ["Too many wrong passwords" in page for page in pages] == [False] * 5 + [True]
