"""Serves a config file, with a new release for each change of its content."""

import time
from pathlib import Path

import msgspec

from runtime_agent.common.file_watcher import FileWatcher
from runtime_agent.common.gil_yield import enable_gil_yield
from runtime_agent.errors import ConfigError, StartupError
from runtime_agent.protocol.release import RELEASE_FORMAT
from runtime_agent.rules.config import load_config
from runtime_agent.rules.document import MAX_TEXT_BYTES
from runtime_agent.sources.release_store import ReleaseStore


class FileSource:
    """Delivers a config file to a `ReleaseStore`. `fault` is the current read error, or None."""

    def __init__(self, path: Path, store: ReleaseStore) -> None:
        self.fault: str | None = None
        self._path = path
        self._store = store
        self._watcher = FileWatcher(path, MAX_TEXT_BYTES, self._apply_content)

    def start(self) -> None:
        """Load the file and start watching it. Raises `StartupError` if no release is usable."""
        self._store.load_cached_release()
        self._watcher.load_file()
        if self._store.live is None:
            raise StartupError(self._store.rejection.reason if self._store.rejection else str(self._path))
        self._watcher.start()

    def close(self) -> None:
        """Stop watching the file."""
        self._watcher.close()

    def _apply_content(self, content: bytes | OSError) -> None:
        if isinstance(content, OSError):
            self.fault = f"cannot read {self._path}: {content.strerror}"
            self._store.reject_update(self.fault)
            return
        self.fault = None
        try:
            with enable_gil_yield(enabled=self._store.live is not None):
                config = load_config(content)
        except ConfigError as error:
            self._store.reject_update(f"{self._path} is invalid:\n{error}")
            return
        live = self._store.live
        version, sequence = (live.stable.version, live.sequence) if live else (0, 0)
        if live is None or live.stable.hash != config.hash:
            version, sequence = version + 1, max(sequence + 1, int(time.time() * 1000))
        release = {
            "format": RELEASE_FORMAT,
            "namespace": self._store.namespace,
            "sequence": sequence,
            "action": "publish",
            "last_version": version,
            "stable": {"version": version, "hash": config.hash, "config": config.data},
        }
        self._store.apply_update(msgspec.json.encode(release))
