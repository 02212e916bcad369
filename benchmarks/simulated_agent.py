"""An agent's traffic to the server and to etcd, with no threads, so that one process can run thousands.

It uses the real schedules and wire formats. Like an agent, it opens a connection for each request,
resends a batch until it is acknowledged, polls unless it watches etcd, and renews an idle watch.
"""

import asyncio
import json
import random
import time
from base64 import b64decode
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import urlsplit

import msgspec

from runtime_agent.protocol.batches import ReportBatch
from runtime_agent.protocol.poll_schedule import PollScheduler
from runtime_agent.protocol.release import get_release_key, parse_release
from runtime_agent.protocol.report_schedule import ReportScheduler
from runtime_agent.protocol.reports import AgentReport, AgentStatus, ReportAck
from runtime_agent.transport.etcd import WATCH_IDLE_TIMEOUT_S, encode_base64
from tests.control_plane.telemetry.reports import build_row

NAMESPACE = "default"
_API_PATH = f"/api/v1/namespaces/{NAMESPACE}"
_ETCD_KEY = encode_base64(get_release_key(NAMESPACE))
_TIMEOUT_S = 5

_parse_release = cache(parse_release)


@dataclass
class Fleet:
    """The settings and totals that the agents share."""

    server_url: str
    token: str
    etcd_url: str
    call_count: int = 0
    outcomes: Counter = field(default_factory=Counter)  # by request kind and status


class SimulatedAgent:
    """Counts one call a second, on three series. `applied_at` is when it received its `release`."""

    def __init__(self, fleet, number, watches_etcd):
        self.watches_etcd, self.release, self.applied_at = watches_etcd, None, None
        self._fleet, self._number, self._scheduler = fleet, number, ReportScheduler()
        self._batch_number, self._batches, self._counted_until = 0, (), None
        self._poll_scheduler = PollScheduler()
        self._release_changed, self._has_reported, self._tasks = asyncio.Event(), asyncio.Event(), []

    async def start(self, task_group):
        """Start following and reporting, and return when the first report has been answered or timed out."""
        self._counted_until = time.monotonic()
        follow_release = self._watch_etcd if self.watches_etcd else self._poll_server
        self._tasks = [task_group.create_task(run()) for run in (follow_release, self._report_periodically)]
        await self._has_reported.wait()

    async def close(self):
        """Send what has not been acknowledged. A real agent leaves a refused final report in its journal."""
        for task in self._tasks:
            task.cancel()
        self._seal_batch()
        while not await self._send_report(is_final=True):
            await asyncio.sleep(random.uniform(2, 6))

    async def _report_periodically(self):
        await self._release_changed.wait()
        while True:
            self._release_changed.clear()
            if not self._batches:
                self._seal_batch()
            if ack := await self._send_report():
                await self._handle_ack(ack)
            self._has_reported.set()
            delay_s = self._scheduler.schedule_next_report(self.release, {}, ack)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._release_changed.wait(), delay_s)
                await asyncio.sleep(self._scheduler.expedite_report())

    def _seal_batch(self):
        call_count = 1 + int((time.monotonic() - self._counted_until) / 3)
        rows = [build_row(intent=intent, calls=call_count) for intent in ("faq", "report", "search")]
        self._fleet.call_count += call_count * len(rows)
        self._batch_number, self._counted_until = self._batch_number + 1, time.monotonic()
        self._batches += (ReportBatch(self._batch_number, time.time(), rows),)

    async def _send_report(self, is_final=False):
        status = AgentStatus(self.release.sequence, self.release.stable.version, providers=("cloud",))
        identity = (
            f"{self._number:016x}",
            f"service-{self._number % 40}",
            f"host-{self._number // 8}",
            self._number,
        )
        report = AgentReport(*identity, status, is_final, time.time(), self._batches)
        path = "reports?last" if is_final else "reports"
        if not (
            body := await self._call_server("report", f"POST {_API_PATH}/{path}", msgspec.json.encode(report))
        ):
            return None
        self._batches = ()
        return msgspec.json.decode(body, type=ReportAck)

    async def _handle_ack(self, ack):
        self._poll_scheduler.set_min_report_interval(ack.least_interval_s)
        self._poll_scheduler.record_ack()
        if ack.sequences["release"] > self.release.sequence:
            await self._fetch_release()

    async def _poll_server(self):
        while True:
            if (delay_s := self._poll_scheduler.get_delay_s()) > 0:
                await asyncio.sleep(delay_s)
            else:
                await self._fetch_release("?poll" if self.release else "")

    async def _fetch_release(self, query=""):
        self._poll_scheduler.postpone_poll()
        header = f'If-None-Match: "{self.release.sequence}"\r\n' if self.release else ""
        if value := await self._call_server(
            "fetch", f"GET {_API_PATH}/documents/release{query}", headers=header
        ):
            self._apply_release(value)

    async def _watch_etcd(self):
        mod_revision = None
        while True:
            reply = await self._read_key(keys_only=mod_revision is not None)
            if reply["kvs"][0]["mod_revision"] != mod_revision:
                reply = reply if mod_revision is None else await self._read_key(keys_only=False)
                mod_revision = self._apply_entry(reply["kvs"][0])
            create = {"key": _ETCD_KEY, "start_revision": int(reply["header"]["revision"]) + 1}
            body = json.dumps({"create_request": create}).encode()
            async with _send_request(self._fleet.etcd_url, "POST /v3/watch", body) as (_, reader):
                with suppress(TimeoutError):
                    timeout_s = max(WATCH_IDLE_TIMEOUT_S, self._poll_scheduler.interval_s)
                    while line := await asyncio.wait_for(reader.readline(), timeout_s):
                        for event in json.loads(line)["result"].get("events", ()):
                            mod_revision = self._apply_entry(event["kv"])

    async def _read_key(self, keys_only):
        body = json.dumps({"key": _ETCD_KEY, "keys_only": keys_only}).encode()
        async with _send_request(self._fleet.etcd_url, "POST /v3/kv/range", body) as (_, reader):
            return json.loads(await reader.read())

    def _apply_entry(self, entry):
        self._apply_release(b64decode(entry["value"]))
        return entry["mod_revision"]

    def _apply_release(self, value):
        release = _parse_release(value, NAMESPACE)
        if self.release is None or release.sequence > self.release.sequence:
            self.release, self.applied_at = release, time.monotonic()
            self._release_changed.set()

    async def _call_server(self, kind, target, body=b"", headers=""):
        """Return the body of a 200 response, or None."""
        headers += f"Authorization: Bearer {self._fleet.token}\r\n"
        try:
            async with (
                asyncio.timeout(_TIMEOUT_S),
                _send_request(self._fleet.server_url, target, body, headers) as (status, reader),
            ):
                content = await reader.read()
        except (OSError, asyncio.IncompleteReadError) as error:
            status = type(error).__name__
        self._fleet.outcomes[f"{kind} {status}"] += 1
        if (kind, status) == ("report", 429):
            self._poll_scheduler.set_min_report_interval(self._scheduler.record_throttling())
        elif isinstance(status, str) or status >= 500:
            (self._scheduler if kind == "report" else self._poll_scheduler).record_failure()
        elif kind == "fetch" and status in (200, 304):
            self._poll_scheduler.record_success()
        return content if status == 200 else None


@asynccontextmanager
async def _send_request(url, target, body, headers=""):
    """Yield the status and a reader of the body. With HTTP/1.0, it is not chunked and ends at the close."""
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    with closing(writer):
        headers += (
            f"Host: {address.netloc}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        )
        writer.write(f"{target} HTTP/1.0\r\n{headers}\r\n".encode() + body)
        yield int((await reader.readuntil(b"\r\n\r\n"))[9:12]), reader
