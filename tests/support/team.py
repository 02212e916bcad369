"""Helpers for user accounts, a console HTTP client and a webhook receiver."""

import html
import json
import re
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from tests.support.browser import PASSWORD


def make_unique_name(prefix):
    return f"{prefix}-{secrets.token_hex(3)}"


def invite_user(api, role="viewer", namespace=None):
    """Create a user, and return the user's name and invitation link."""
    user = api.post(
        "/users", name=f"{make_unique_name(role)}@example.com", roles={namespace or api.namespace: role}
    )
    return user["name"], user["link"]


def extract_csrf_token(page):
    return html.unescape(re.search(r'name="csrf_token" value="([^"]+)"', page)[1])


class ConsoleHttpClient:
    """An HTTP client for the console that keeps cookies, without a browser."""

    def __init__(self, url, **options):
        self.url, self.http, self._options = url, requests.Session(), options
        self.http.trust_env = False

    def get(self, path):
        return self.http.get(self._resolve_url(path), allow_redirects=False, timeout=60, **self._options)

    def post(self, path, /, form_path="/sign-in", **fields):
        fields["csrf_token"] = extract_csrf_token(self.get(form_path).text)
        headers = {"Referer": self._resolve_url(form_path)}
        return self.http.post(
            self._resolve_url(path),
            fields,
            headers=headers,
            allow_redirects=False,
            timeout=60,
            **self._options,
        )

    def accept_invitation(self, link, password=PASSWORD):
        assert self.post(link, password=password).status_code == 302
        return self

    def is_signed_in(self):
        return self.get("/settings").status_code == 200

    def create_token(self, role, scope, name=None):
        page = self.post(
            "/settings/tokens", name=name or make_unique_name("token"), role=role, scope=scope, days="30"
        )
        return re.search(r"gp_\w+", page.text)[0]

    def _resolve_url(self, path):
        return self.url + path if path.startswith("/") else path


class WebhookReceiver(ThreadingHTTPServer):
    """Responds with each of `statuses` in order, then repeats the last one."""

    daemon_threads = True
    REPLY = b"private words of the receiver"

    def __init__(self, *statuses, location=None, headers=None, reply=REPLY):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/private-path"
        self.statuses, self.location = list(statuses or [200]), location
        self.response_headers, self.reply = headers or {}, reply
        self.requests = []
        self.response_allowed = threading.Event()
        self.response_allowed.set()

    def get_payloads(self):
        return [json.loads(body) for _, body in self.requests]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.response_allowed.set()
        self.shutdown()
        self.server_close()


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server
        status = receiver.statuses.pop(0) if len(receiver.statuses) > 1 else receiver.statuses[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        receiver.requests.append((dict(self.headers), body))
        receiver.response_allowed.wait()
        self.send_response(status)
        if receiver.location:
            self.send_header("Location", receiver.location)
        for name, value in receiver.response_headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(receiver.reply)))
        self.end_headers()
        self.wfile.write(receiver.reply)

    do_GET = do_POST

    def log_message(self, *_):
        pass
