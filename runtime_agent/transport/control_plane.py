"""The agent's HTTP client for one namespace of the control plane."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import urllib3

from runtime_agent.errors import GearplaneError


class ControlPlaneError(GearplaneError):
    """The control plane is unreachable, or rejected the request."""

    def __init__(self, message: str, is_transient: bool = False) -> None:
        super().__init__(message)
        self.is_transient = is_transient  # whether the same request may succeed shortly


@dataclass(frozen=True)
class ControlPlaneSettings:
    """The control plane's URL and token, and the service name that the agent reports under."""

    url: str
    token: str = field(repr=False)
    service: str

    def get_namespace_url(self, namespace: str) -> str:
        """Return the API's URL for `namespace`."""
        return f"{self.url}/api/v1/namespaces/{namespace}"


class ControlPlaneClient:
    """A thread-safe client. After a fork, create a new client; do not use or close the inherited one."""

    def __init__(self, settings: ControlPlaneSettings, namespace: str) -> None:
        self._url = settings.get_namespace_url(namespace)
        # Disable keep-alive: each idle connection slows every request on the server, and a fleet would hold
        # thousands.
        self._headers = {"Authorization": f"Bearer {settings.token}", "Connection": "close"}
        # Two connections, because the final report may overlap a periodic one.
        self._pool = urllib3.PoolManager(retries=False, maxsize=2)

    def send_request(
        self, method: str, path: str, headers: Mapping[str, str], timeout_s: float, body: bytes | None = None
    ) -> urllib3.BaseHTTPResponse:
        """Request `path` in the namespace. Raises `ControlPlaneError` if no complete response arrives."""
        try:
            return self._pool.request(
                method,
                f"{self._url}/{path}",
                body=body,
                headers={**self._headers, **headers},
                timeout=timeout_s,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ControlPlaneError(str(error.__cause__ or error), is_transient=True) from None

    def close(self) -> None:
        """Close the connections."""
        self._pool.clear()


def build_response_error(response: urllib3.BaseHTTPResponse) -> ControlPlaneError:
    """Return the error for a failed `response`, with the API's message or the start of the body."""
    try:
        message = str(response.json()["error"]["message"])
    except ValueError, LookupError, TypeError:
        message = response.data.decode(errors="replace")
    is_transient = response.status in (408, 429) or response.status >= 500
    return ControlPlaneError(f"HTTP {response.status}: {message[:200]}", is_transient)
