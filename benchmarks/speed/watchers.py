"""Runs watchers of one etcd key, and prints the monotonic time whenever all have received a new value."""

import gc
import logging
import os
import sys
import threading
import time

from runtime_agent import Agent, settings
from runtime_agent.sources.release_store import ReleaseStore
from runtime_agent.sources.remote_source import RemoteSource
from runtime_agent.transport.etcd import EtcdClient

BASELINE_KEY = "/gearplane/baseline"


class UpdateCounter(logging.Handler):
    def __init__(self, watcher_count):
        super().__init__()
        self._watcher_count, self._update_count = watcher_count, 0

    def record_update(self):
        with self.lock:
            self._update_count += 1
            if self._update_count % self._watcher_count == 0:
                print(time.monotonic(), flush=True)

    def emit(self, record):
        if record.msg.startswith("serving release"):
            self.record_update()


def _start_baseline_watcher(update_counter):
    etcd = EtcdClient(settings.get_etcd_settings(os.environ))
    revision = etcd.get_entry(BASELINE_KEY).revision

    def watch_forever(revision):
        update_counter.record_update()
        while True:
            for entry in etcd.watch_key(BASELINE_KEY, revision):
                revision = entry.revision
                update_counter.record_update()

    threading.Thread(target=watch_forever, args=(revision,), daemon=True).start()


def _start_etcd_source(update_counter):
    store = ReleaseStore("default", None)
    store.on_change = update_counter.record_update
    source = RemoteSource(store, settings.get_etcd_settings(os.environ), None)
    source.start()
    return source


def _start_agent(update_counter):
    log = logging.getLogger("gearplane")
    log.addHandler(update_counter)
    log.setLevel(logging.INFO)
    return Agent.from_env()


def _run_watchers(kind, watcher_count):
    if int(watcher_count) > 1:
        # Separate processes would not share garbage collection pauses or contend for the GIL.
        gc.disable()
        sys.setswitchinterval(1)
    update_counter = UpdateCounter(int(watcher_count))
    start_watcher = {
        "baseline": _start_baseline_watcher,
        "watcher": _start_etcd_source,
        "agent": _start_agent,
    }[kind]
    _watchers = [start_watcher(update_counter) for _ in range(int(watcher_count))]
    threading.Event().wait()


if __name__ == "__main__":
    _run_watchers(*sys.argv[1:])
