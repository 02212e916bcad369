"""Bounds the number of open connections by closing the least recently used, so new clients get through."""

import socket
from collections import OrderedDict
from contextlib import suppress
from typing import Any


class EvictingListener(socket.socket):
    """Takes over `listener`. Above `max_connections`, each new connection ends the least recently used one.

    Only the read side is shut down, so a request that has arrived still gets its response.
    """

    def __init__(self, listener: socket.socket, max_connections: int) -> None:
        super().__init__(fileno=listener.detach())
        self._max_connections = max_connections
        self._connections: OrderedDict[socket.socket, None] = OrderedDict()

    def accept(self) -> tuple[socket.socket, Any]:
        """Accept a connection, as `socket.accept` does."""
        accepted, address = super().accept()
        connection = _TrackedConnection(accepted, self._connections)
        if len(self._connections) > self._max_connections:
            with suppress(OSError):
                self._connections.popitem(last=False)[0].shutdown(socket.SHUT_RD)
        return connection, address


class _TrackedConnection(socket.socket):
    def __init__(self, accepted: socket.socket, connections: OrderedDict[socket.socket, None]) -> None:
        super().__init__(fileno=accepted.detach())
        self._connections = connections
        connections[self] = None

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        with suppress(KeyError):  # already evicted
            self._connections.move_to_end(self)
        return super().recv(size, flags)

    def close(self) -> None:
        self._connections.pop(self, None)
        super().close()
