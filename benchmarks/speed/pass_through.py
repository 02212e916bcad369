"""The gateway's baseline: its server, transport and tuning, with no rules, keys, validation or metrics.

It replaces `model` in the request's bytes, and relays replies and streams unread.
"""

import gc
import os
import sys
from functools import partial

import msgspec
from granian import Granian
from granian.constants import HTTPModes, Interfaces, Loops

from runtime_agent.transport.asynchronous import AsyncTransport
from runtime_agent.transport.interfaces import HttpAddress, OutboundRequest

_TIMEOUT_S = 60

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class PassThrough:
    def __init__(self, upstream):
        self._address, self._transport = HttpAddress(upstream), AsyncTransport()
        self._transport.batch_sends = True
        gc.freeze()
        gc.set_threshold(50_000)

    async def __call__(self, scope, protocol):
        fields = _decode_fields(await protocol.read()) | {"model": "small"}
        streamed = bytes(fields.get("stream", b"")) == b"true"
        request = OutboundRequest(scope.path, msgspec.json.encode(fields), streamed, 1)
        exchange = self._transport.send(self._address, request)
        try:
            if streamed:
                writer = protocol.writer(200, [("content-type", "text/event-stream")])
                while content := await exchange.read(_TIMEOUT_S):
                    await writer.write_bytes(content)
            else:
                content = await exchange.read_all(_TIMEOUT_S)
                protocol.write_bytes(exchange.status, [("content-type", "application/json")], content)
        finally:
            exchange.close()


if __name__ == "__main__":
    port, upstream = sys.argv[1:]
    options = {"interface": Interfaces.RSGI, "loop": Loops.uvloop, "http": HTTPModes.http1, "backlog": 4096}
    server = Granian("pass-through", port=int(port), websockets=False, log_enabled=False, **options)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # as the gateway does
    server.serve(target_loader=partial(PassThrough, upstream), wrap_loader=False)
