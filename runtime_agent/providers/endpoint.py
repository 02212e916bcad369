"""An endpoint: where a provider's requests go, and what it accepts."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import msgspec

from runtime_agent.formats.json_body import encode_request_body
from runtime_agent.providers.credentials import CloudCredentials
from runtime_agent.transport.interfaces import Exchange, HttpAddress, OutboundRequest, Transport

_VERTEX_VERSION = "vertex-2023-10-16"
_MAX_ID_LENGTH = 500


class Endpoint(msgspec.Struct, frozen=True):
    """An HTTP server. Equal endpoints reach the same server in the same way, so they share a breaker."""

    address: HttpAddress = HttpAddress()
    allow_params: frozenset[str] = frozenset()
    stream_usage: bool = True
    secrets: tuple[str, ...] = ()
    apis: tuple[str, ...] = ("chat",)  # the formats that it speaks, in order of preference for a translation
    messages_headers: tuple[str, ...] = ()  # added to Messages requests
    credentials: CloudCredentials | None = None  # one for each cloud, so a new token is the same endpoint
    id: str = ""  # stable, and free of addresses and secrets

    def __repr__(self) -> str:
        return "Endpoint(...)"

    def open_exchange(self, transport: Transport, request: OutboundRequest) -> Exchange:
        """Send `request` to this endpoint."""
        address = self.credentials.authorize_address(self.address) if self.credentials else self.address
        return transport.send(address, request)

    def build_request(
        self, format_name: str, path: str, headers: tuple[str, ...], body: dict[str, Any], streamed: bool
    ) -> OutboundRequest:
        """Encode a request as this endpoint takes it. Raises `RequestRefused` if `body` is not JSON data."""
        if format_name == "messages":
            headers += self.messages_headers
            if self.credentials and self.credentials.name == "google":  # Vertex has the model in the path
                method = "streamRawPredict" if streamed else "rawPredict"
                model = quote(body.pop("model"), safe="@") if path == "/messages" else "count-tokens"
                path, body["anthropic_version"] = f"/models/{model}:{method}", _VERTEX_VERSION
                headers = tuple(line for line in headers if not line.startswith("anthropic-version:"))
        return OutboundRequest(path, encode_request_body(body), streamed, 1, False, headers)

    def sanitize_id(self, value: object) -> str | None:
        """Return an id from the provider, bounded and redacted, or None if it is not text."""
        if not (value and isinstance(value, str)):
            return None
        return self._redact_text(value)[:_MAX_ID_LENGTH]

    def redact_secrets(self, data: Any) -> Any:
        """Return a copy of JSON `data` with this endpoint's credentials replaced."""
        if isinstance(data, dict):
            return {name: self.redact_secrets(value) for name, value in data.items()}
        if isinstance(data, list):
            return [self.redact_secrets(item) for item in data]
        return self._redact_text(data) if isinstance(data, str) else data

    def _redact_text(self, text: str) -> str:
        for secret in (*self.secrets, *self.credentials.secrets) if self.credentials else self.secrets:
            text = text.replace(secret, "[hidden]")
        return text


class PoolMember(msgspec.Struct, frozen=True):
    """An endpoint with its share of a pool's load, and its limits. Changing these keeps its health."""

    endpoint: Endpoint
    weight: float = 1.0  # with 0, it only gets the requests for state that it has stored
    rpm: int | None = None
    tpm: int | None = None
    max_concurrent: int | None = None


class EndpointPool(msgspec.Struct, frozen=True):
    """A provider with several endpoints, or with limits."""

    members: tuple[PoolMember, ...]
    apis: tuple[str, ...]  # the formats that every member speaks

    def find_index(self, endpoint_id: str | None) -> int | None:
        """Return the index of the member that holds the state stored by `endpoint_id`, or None.

        State that names no endpoint was stored when the provider had only one, or by other means.
        """
        if not endpoint_id or len(self.members) == 1:
            return 0
        return next((i for i, member in enumerate(self.members) if member.endpoint.id == endpoint_id), None)


type EndpointsByProvider = dict[str, Endpoint | EndpointPool]
type ProviderFunction = Callable[..., Any]
