"""Answers identical polls for a release from one response, so that a large fleet can poll often."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wrappers import Response

from control_plane.server.backpressure import is_release_poll

FRESH_S = 0.1
MAX_AGE_S = 2.0  # applies only while another request is refreshing the response
_MAX_ENTRIES = 64


@dataclass
class _Entry:
    requested_at: float
    status: str
    headers: list[tuple[str, str]]
    body: bytes
    is_refreshing: bool = False


def cache_polls(app: WSGIApplication, clock: Callable[[], float] = time.monotonic) -> WSGIApplication:
    """Wrap `app` to share the response to a poll among polls with the same token and known sequences."""
    entries: dict[tuple[str | None, ...], _Entry] = {}

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if not is_release_poll(environ):
            return app(environ, start_response)
        key = tuple(map(environ.get, ("PATH_INFO", "HTTP_HOST", "HTTP_AUTHORIZATION", "HTTP_IF_NONE_MATCH")))
        entry, now = entries.get(key), clock()
        if entry is None or now - entry.requested_at > (MAX_AGE_S if entry.is_refreshing else FRESH_S):
            if entry:
                entry.is_refreshing = True
            try:
                response = Response.from_app(app, environ, buffered=True)
            finally:
                if entry:
                    entry.is_refreshing = False
            entry = _Entry(now, response.status, list(response.headers), response.get_data())
            if response.status_code in (200, 304):
                if len(entries) >= _MAX_ENTRIES:
                    entries.clear()
                entries[key] = entry
            elif response.status_code != 429:
                entries.pop(key, None)
        start_response(entry.status, entry.headers.copy())
        return [entry.body]

    return handle_request
