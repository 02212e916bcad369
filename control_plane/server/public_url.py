"""The public URL of a server that runs behind a reverse proxy."""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from runtime_agent.errors import GearplaneError

_DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_public_url(text: str) -> str:
    """Return `text` serialized as a browser origin. Raises GearplaneError if it is not an origin."""
    try:
        url = parse_url(text.strip())
    except LocationParseError:
        url = Url()
    extras = url.auth or url.query or url.fragment or (url.path or "").strip("/")
    if url.scheme not in _DEFAULT_PORTS or not url.host or extras:
        raise GearplaneError(
            "the public URL must be a scheme and a host with no path, "
            f"such as https://gearplane.example.com, got {text!r}"
        )
    return Url(
        url.scheme, host=url.host, port=None if url.port == _DEFAULT_PORTS[url.scheme] else url.port
    ).url


def override_origin(url: str, app: WSGIApplication) -> WSGIApplication:
    """Wrap `app` so that links, cookies and the CSRF check use `url`, regardless of proxy headers."""
    scheme, _, host = url.partition("://")

    def handle_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        environ.update({"wsgi.url_scheme": scheme, "HTTP_HOST": host})
        return app(environ, start_response)

    return handle_request
