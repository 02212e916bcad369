"""A scriptable provider on a loopback socket, which speaks chat, Responses and Messages."""

import socket
import ssl
import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from runtime_agent.testing.behaviours import Behaviour, Say
from runtime_agent.testing.http_server import (
    MAX_RECORDED_REQUESTS,
    FakeProviderHandler,
    FakeProviderServer,
    ReceivedRequest,
)

type ScriptStep = Behaviour | Callable[[ReceivedRequest], Behaviour]


class FakeProvider:
    """A scriptable provider, started by `with` or `start()`. A model with no script uses `default`.

    It listens on loopback and speaks chat, Responses and Messages. `calls` counts requests by model.
    """

    def __init__(
        self, default: ScriptStep | None = None, *, port: int = 0, tls: ssl.SSLContext | None = None
    ) -> None:
        self.port = port
        self.calls: Counter[str] = Counter()  # by the model's upstream name
        self.default = default or Say()
        self._tls = tls
        self._requests: deque[ReceivedRequest] = deque(maxlen=MAX_RECORDED_REQUESTS)
        self._scripts: dict[str, deque[ScriptStep]] = {}
        self._lock = threading.Lock()
        self._server: FakeProviderServer | None = None

    @property
    def url(self) -> str:
        """The base URL, ending in /v1."""
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}/v1"

    @property
    def binding(self) -> dict[str, str]:
        """An entry for an agent's `providers` argument.

        Add `"api": "messages"` to it for another format.
        """
        return {"base_url": self.url}

    @property
    def requests(self) -> list[ReceivedRequest]:
        """The last 1,000 requests, oldest first."""
        with self._lock:
            return list(self._requests)

    def script(self, model: str, first: ScriptStep, *rest: ScriptStep) -> None:
        """Set the script for `model`. Each request consumes one step, and the last step repeats.

        `model` is the upstream name. A step may be a function from the `ReceivedRequest` to a behaviour.
        """
        with self._lock:
            self._scripts[model] = deque([first, *rest])

    def reset(self) -> None:
        """Clear the scripts, recorded requests and call counts."""
        with self._lock:
            self._scripts.clear()
            self._requests.clear()
            self.calls.clear()

    def start(self) -> Self:
        """Start serving. After `stop`, the provider restarts on the same port."""
        server = self._server = FakeProviderServer(("127.0.0.1", self.port), FakeProviderHandler)
        server.select_behaviour, self.port = self._select_behaviour, server.server_address[1]
        server.connections, server.stored_responses = set(), {}
        if self._tls:
            server.socket = self._tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.02], name="fake-provider", daemon=True).start()
        return self

    def stop(self) -> None:
        """Close all connections and refuse new ones, to simulate a killed server."""
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()
            for connection in server.connections.copy():
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _select_behaviour(self, request: ReceivedRequest) -> Behaviour:
        with self._lock:
            self._requests.append(request)
            self.calls[request.model] += 1
            script = self._scripts.get(request.model) or deque([self.default])
            step = script.popleft() if len(script) > 1 else script[0]
        return step(request) if callable(step) else step
