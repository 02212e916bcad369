"""/metrics for all the workers together, whichever of them receives the request."""

import secrets
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from runtime_agent import Agent
from runtime_agent.common.background import BackgroundLoop, OutageLogger
from runtime_agent.common.files import write_private_file
from runtime_agent.protocol.prometheus import MetricsCollector, build_agent_families
from runtime_agent.protocol.stats import ProcessTotals

_SAVE_INTERVAL_S = 1.0


class SharedMetrics:
    """Each worker saves its totals to a file. Files outlive their workers, so no counter ever decreases."""

    def __init__(self, agent: Agent, directory: Path) -> None:
        self._agent = agent
        self._path = directory / f"{secrets.token_hex(8)}.totals"
        self._totals = ProcessTotals()
        self._other_totals: dict[Path, ProcessTotals] = {}  # the last valid content of each file
        self._outage = OutageLogger(f"sharing metrics between workers through {directory}")
        self._lock = threading.Lock()
        self._loop = BackgroundLoop("metrics", self._save_totals)
        self._loop.start()

    def render_text(self) -> bytes:
        """Return the sum of all workers' totals, in Prometheus's text format."""
        self._save_totals()
        with self._lock:
            for path in set(self._path.parent.glob("*.totals")) - {self._path}:
                with suppress(OSError, msgspec.DecodeError):
                    self._other_totals[path] = msgspec.msgpack.decode(path.read_bytes(), type=ProcessTotals)
            totals = ProcessTotals.from_parts([self._totals, *self._other_totals.values()])
        return MetricsCollector(lambda: build_agent_families(totals, self._agent.status())).text()

    def close(self) -> None:
        """Save the final totals."""
        self._loop.stop()
        self._save_totals()

    def _save_totals(self) -> float:
        with self._lock:
            self._totals = self._agent.get_totals()
            content = msgspec.msgpack.encode(self._totals)
            try:
                if not self._path.exists() or self._path.read_bytes() != content:
                    write_private_file(self._path, content)
            except OSError as error:
                self._outage.record_failure(error)
            else:
                self._outage.record_recovery()
        return _SAVE_INTERVAL_S
