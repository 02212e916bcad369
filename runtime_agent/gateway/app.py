"""The gateway's application: keys and paths. Each worker has one, with an agent of its own."""

import asyncio
import gc
import multiprocessing
import shutil
from contextlib import suppress
from typing import Any

from granian.rsgi import RSGIProtocolClosed, RSGIProtocolError, RSGIReadError

from runtime_agent.calls.errors import ProviderRefused
from runtime_agent.common.background import log
from runtime_agent.common.server_process import install_operator_signals
from runtime_agent.errors import RequestRefused
from runtime_agent.gateway.access_log import DISABLED, AccessLog
from runtime_agent.gateway.authentication import Authenticator
from runtime_agent.gateway.cors import build_cors_headers
from runtime_agent.gateway.disconnects import DisconnectMonitor
from runtime_agent.gateway.http import HttpRequest
from runtime_agent.gateway.keepalive import EventStream
from runtime_agent.gateway.metrics import SharedMetrics
from runtime_agent.gateway.parent_monitor import stop_with_parent
from runtime_agent.gateway.settings import GatewaySettings
from runtime_agent.gateway.trace_export import start_trace_export
from runtime_agent.protocol.keys import KeySet
from runtime_agent.protocol.prometheus import CONTENT_TYPE
from runtime_agent.relay.errors import (
    API_ERRORS,
    ApiError,
    build_error_response,
    describe_error,
    get_refusal_reason,
)
from runtime_agent.relay.exchange import ApiRequest, HttpError, JsonResponse, decode_request_body

_UNAUTHENTICATED_PATHS = ("/healthz", "/readyz")
_GC_THRESHOLD = 50_000


class Gateway:
    """The RSGI application of one worker."""

    def __init__(self, settings: GatewaySettings) -> None:
        install_operator_signals(stop_with_terminal=False)
        stop_with_parent(settings.drain_s)
        self._flush_spans = start_trace_export()
        self._access_log = None if settings.access_log == DISABLED else AccessLog(settings.access_log)
        if self._access_log:
            self._access_log.start()
        self.agent = settings.start_agent()
        self.agent.ledger.fleet.subscribe_to_usage()
        self._metrics_dir = settings.metrics_dir
        self._max_body_bytes = settings.max_body_bytes
        self._authenticator = Authenticator(settings.keys)
        self._cors_origins = settings.cors_origins
        self._relay = self.agent.create_relay(is_async=True)
        self._relay.is_shared, self._relay.rejects_pool_names = len(set(settings.keys)) > 1, True
        self._relay.handlers["/v1/feedback"] = "POST", self._record_feedback
        self._disconnects = DisconnectMonitor()
        self._metrics = SharedMetrics(self.agent, settings.metrics_dir)
        self._loop: asyncio.AbstractEventLoop | None = None  # set by the first request with an issued key
        self._key_source = settings.start_key_source(self._set_issued_keys)

    def __rsgi_init__(self) -> None:
        # Reference counts free nearly all that a request makes, so the collector rarely finds garbage.
        gc.freeze()
        gc.set_threshold(_GC_THRESHOLD)
        self.agent.enable_batch_sends()

    def __rsgi_del__(self) -> None:
        self.agent.close()
        self._metrics.close()
        for component in (self._key_source, self._access_log):
            if component:
                component.close()
        if self._flush_spans:
            self._flush_spans()
        if (parent := multiprocessing.parent_process()) and not parent.is_alive():
            shutil.rmtree(self._metrics_dir, ignore_errors=True)

    async def __call__(self, scope: Any, protocol: Any) -> None:
        """Handle one HTTP request."""
        request = HttpRequest(scope, protocol, self._max_body_bytes)
        if self._cors_origins:
            request.cors_headers = build_cors_headers(self._cors_origins, scope.method, request.headers)
        try:
            try:
                await self._serve_request(request, scope.method, scope.path)
            except API_ERRORS as error:
                self._send_error(request, error)
            except asyncio.CancelledError:
                if request.revocation:
                    self._send_error(request, request.revocation)
            finally:
                self._disconnects.remove_request(request)
        except RSGIProtocolClosed, RSGIProtocolError, RSGIReadError:
            pass  # the client has disconnected
        except Exception:
            log.exception("the gateway failed on a request to %r", scope.path)
            self._send_error(
                request, HttpError(500, "internal_error", "The gateway failed; its log says why.")
            )
        finally:
            if self._access_log and scope.path not in _UNAUTHENTICATED_PATHS:
                self._access_log.add_request(request)

    def _send_error(self, request: HttpRequest, error: ApiError) -> None:
        """Record `error` for the access log and for its key, and send it unless its stream has done so."""
        error.__traceback__ = None  # a cycle, which would keep the request
        if not isinstance(error, ProviderRefused):
            request.error_code = describe_error(error).body["error"].get("code")
        if request.caller and (reason := get_refusal_reason(error)):
            self.agent.ledger.fleet.count_refusal(request.caller.key.name, reason)
        if not (request.status and request.revocation):
            request.send_json(build_error_response(error, request.scope.path, request.headers))

    def _set_issued_keys(self, key_set: KeySet) -> None:
        self._relay.is_shared |= bool(key_set.keys)  # before the first of them is accepted
        self._authenticator.set_issued_keys(key_set)
        if self._loop:
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(
                    self._disconnects.cancel_revoked_requests, self._authenticator.find_revocation
                )

    async def _serve_request(self, request: HttpRequest, method: str, path: str) -> None:
        if path in _UNAUTHENTICATED_PATHS and method != "POST":
            # A worker listens only while it has rules to serve.
            return request.send_json(JsonResponse(200, {"status": "ok"}))
        if method == "OPTIONS" and self._cors_origins:  # a browser's preflight, which has no key
            return request.send_json(JsonResponse(200, {}))
        key = self._authenticator.authenticate_request(request)
        if path == "/metrics":
            return await self._send_metrics(request)
        handler = self._relay.resolve_handler(method, path)
        content, body = b"", {}
        if method == "POST" and not path.endswith("/cancel"):
            body = decode_request_body(content := await request.read_content())
        if request.caller:
            self._loop = self._loop or asyncio.get_running_loop()
            if revocation := self._authenticator.find_revocation(request):  # while the body was being read
                raise revocation
        self._disconnects.add_request(request)
        response = await handler(
            ApiRequest(
                method,
                path,
                request.scope.query_string,
                request.headers,
                body,
                key,
                caller=request.caller,
                on_record=request.set_record,
                content=content,
            )
        )
        if isinstance(response, JsonResponse):
            return request.send_json(response)
        return await EventStream(request, response).send_events()

    async def _record_feedback(self, request: ApiRequest) -> JsonResponse:
        body = request.body
        if body.keys() != {"id", "good"}:
            raise RequestRefused('send {"id": ..., "good": true or false}, with the id of the reply')
        self.agent.feedback(body["id"], good=body["good"])
        return JsonResponse(200, {"object": "feedback", **body})

    async def _send_metrics(self, request: HttpRequest) -> None:
        if request.scope.method != "GET":
            raise HttpError(405, "method_not_allowed", "/metrics takes GET", [("allow", "GET")])
        if request.caller:
            message = "/metrics covers every team, so it takes only a key in GEARPLANE_GATEWAY_KEYS"
            raise HttpError(403, "forbidden", message)
        text = await asyncio.to_thread(self._metrics.render_text)
        request.status = 200
        request.protocol.write_bytes(200, [("content-type", CONTENT_TYPE)], text)
