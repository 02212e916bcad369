"""A loopback TCP proxy that lets a test intervene at an exact point in a protocol exchange."""

import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class TcpProxy(socketserver.ThreadingTCPServer):
    """Calls `on_request` with client data before forwarding it. A true result closes the connection."""

    daemon_threads = True

    def __init__(self, upstream_url, on_request=lambda data: False):
        super().__init__(("127.0.0.1", 0), _RelayHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.upstream = ("127.0.0.1", urlsplit(upstream_url).port)
        self.on_request = on_request

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _RelayHandler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            threading.Thread(target=_forward_bytes, args=(upstream, self.request), daemon=True).start()
            _forward_bytes(self.request, upstream, lambda data: self.server.on_request(data))


def _forward_bytes(source, sink, should_disconnect=lambda data: False):
    with suppress(OSError):
        while (data := source.recv(65536)) and not should_disconnect(data):
            sink.sendall(data)
    for connection in (source, sink):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
