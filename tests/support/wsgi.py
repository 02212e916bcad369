"""Serves a WSGI application on loopback."""

import threading
from contextlib import contextmanager

from waitress import create_server


@contextmanager
def serve_wsgi_app(app):
    server = create_server(app, host="127.0.0.1", port=0)
    threading.Thread(target=server.run, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.effective_port}"
    finally:
        server.task_dispatcher.shutdown()
        server.trigger.pull_trigger(server.close)
