"""The CLI's API client, and the options and error handling that its commands share."""

import functools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
import urllib3

from control_plane.cli import output
from runtime_agent import settings
from runtime_agent.errors import GearplaneError

_TIMEOUT = urllib3.Timeout(connect=5, read=120)

namespace_option = click.option("-n", "--namespace", help="Default: GEARPLANE_NAMESPACE, else `default`.")
reason_option = click.option("-m", "--reason", default="", help="Why, for the history.")


class ApiError(GearplaneError):
    """An error response. `fields` is the API's error object, and `status` is the HTTP status."""

    def __init__(self, fields: dict[str, Any], status: int = 409, exit_code: int = 1) -> None:
        super().__init__(fields["message"])
        self.fields, self.status, self.exit_code = fields, status, exit_code
        self.code: str = fields["code"]

    def add_hint(self, hint: str, separator: str = "\n") -> ApiError:
        """Return a copy whose message ends with `hint`."""
        return ApiError(self.fields | {"message": f"{self}{separator}{hint}"}, self.status, self.exit_code)


class ApiClient:
    """A client for one namespace, configured by GEARPLANE_URL and GEARPLANE_TOKEN."""

    def __init__(self, namespace: str | None = None) -> None:
        self.namespace = settings.get_namespace(os.environ, namespace)
        self._url = os.environ.get("GEARPLANE_URL", "").strip().rstrip("/")
        token = os.environ.get("GEARPLANE_TOKEN", "").strip()
        if not (self._url and token):
            raise GearplaneError(
                "GEARPLANE_URL and GEARPLANE_TOKEN must be set. `gearplane serve` writes them to admin.env "
                "in its data directory:\n  export $(cat gearplane-data/admin.env)"
            )
        self._pool = urllib3.PoolManager(
            retries=False, timeout=_TIMEOUT, headers={"Authorization": f"Bearer {token}"}
        )

    def set_header(self, name: str, value: str) -> None:
        """Send the header `name` with each later request."""
        self._pool.headers = {**self._pool.headers, name: value}

    def get(self, path: str = "", **query: Any) -> Any:
        """GET `path` under the namespace and return the JSON. Query parameters that are None are omitted."""
        fields = {name: value for name, value in query.items() if value is not None}
        return self.send_request("GET", f"/namespaces/{self.namespace}{path}", fields=fields)

    def post(self, path: str, **body: Any) -> Any:
        """POST `body` as JSON to `path` under the namespace, and return the JSON response."""
        return self.send_request("POST", f"/namespaces/{self.namespace}{path}", json=body)

    def fetch_published_status(self) -> dict[str, Any]:
        """Return the namespace's status. Raises GearplaneError if it has no release."""
        status: dict[str, Any] = self.get()
        if status["release"] is None:
            raise GearplaneError(f"Nothing has been published in {self.namespace} yet.")
        return status

    def fetch_stable_version(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the namespace's status and its stable version. Raises GearplaneError if it has none."""
        status = self.fetch_published_status()
        return status, self.get(f"/versions/{status['stable']['number']}")

    def send_request(self, method: str, path: str, **request: Any) -> Any:
        """Send a request to `path` under /api/v1, and return the JSON response.

        Raises ApiError for an API error response, and GearplaneError if the server is unreachable or is not
        Gearplane.
        """
        try:
            response = self._pool.request(method, f"{self._url}/api/v1{path}", **request)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise GearplaneError(
                f"no response from Gearplane at {self._url}: {error.__cause__ or error}"
            ) from None
        try:
            body = response.json()
            if response.status < 300:
                return body
            api_error = ApiError(body["error"], response.status)
        except ValueError, KeyError, TypeError:
            if response.status in (502, 503, 504):
                raise GearplaneError(
                    f"no response from Gearplane at {self._url}: its proxy returned HTTP {response.status}"
                ) from None
            raise GearplaneError(f"{self._url} is not Gearplane's API (HTTP {response.status})") from None
        raise api_error


def server_command(function: Callable[..., None]) -> click.Command:
    """Make `function` a click command that receives `client` and `as_json`, and reports API errors."""

    @click.command()
    @namespace_option
    @output.json_option
    @functools.wraps(function)
    def command(namespace: str | None, as_json: bool, **options: Any) -> None:
        with report_errors(as_json):
            function(ApiClient(namespace), as_json=as_json, **options)

    return command


@contextmanager
def report_errors(as_json: bool) -> Iterator[None]:
    """Print any GearplaneError to stderr, and as JSON to stdout if `as_json`; then exit with a failure."""
    try:
        yield
    except GearplaneError as error:
        fields: dict[str, Any] = (
            error.fields if isinstance(error, ApiError) else {"code": "failed", "message": str(error)}
        )
        if as_json:
            click.echo(json.dumps({"error": fields}))
        output.print_line(f"Error: {fields['message']}", err=True)
        output.print_changes(fields.get("changes", []), err=True)
        raise SystemExit(error.exit_code if isinstance(error, ApiError) else 1) from None
