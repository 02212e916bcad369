"""Runs a module with an injected defect: python -m tests.chaos.sabotage DEFECT MODULE ..."""

import itertools
import runpy
import sys
from collections.abc import Callable
from typing import NamedTuple


class Defect(NamedTuple):
    inject: Callable[[], None]
    invariant: str  # the invariant that the checker must report
    module: str  # the entry point whose process is patched
    faults: list[str]  # the faults that expose the defect


def inject_lost_commits():
    """A replica acknowledges every third release without committing it."""
    from control_plane.releases import release_log

    original_append, call_counter = release_log.append_release, itertools.count(1)

    def append_without_commit(session, *arguments, **options):
        if next(call_counter) % 3 == 0:
            session.commit = lambda: (session.expunge_all(), session.connection().rollback())
        return original_append(session, *arguments, **options)

    release_log.append_release = append_without_commit


def inject_downgrades():
    """An agent applies a release that is older than its current one."""
    from runtime_agent.protocol.release import parse_release
    from runtime_agent.sources.release_store import ReleaseStore

    original_apply = ReleaseStore.apply_update

    def apply_without_sequence_check(self, value):
        original_apply(self, value)
        if self.rejection and "older" in self.rejection.reason:
            self._swap_release(parse_release(value, self.namespace), value)

    ReleaseStore.apply_update = apply_without_sequence_check


def inject_unverified_hashes():
    """An agent does not verify the hash of a config."""
    from runtime_agent.protocol import release

    original_parse = release._parse_arm

    def parse_without_hash_check(fields, name, arms_by_hash):
        arm = fields[name].get("published", fields[name])
        arm["hash"] = release.compute_content_hash(arm["config"])
        return original_parse(fields, name, arms_by_hash)

    release._parse_arm = parse_without_hash_check


def inject_request_failures():
    """An agent rejects requests while etcd is unreachable."""
    from runtime_agent import Agent, Unavailable

    original_complete = Agent.complete

    def complete_if_connected(self, *arguments, **options):
        if fault := self.status().source_fault:
            raise Unavailable(fault)
        return original_complete(self, *arguments, **options)

    Agent.complete = complete_if_connected


def inject_etcd_only_delivery():
    """An agent that has etcd fetches nothing over HTTP."""
    from runtime_agent.sources.remote_source import RemoteSource

    original_init = RemoteSource.__init__

    def init_with_one_source(self, store, etcd, control_plane):
        original_init(self, store, etcd, None if etcd else control_plane)

    RemoteSource.__init__ = init_with_one_source


def inject_stalled_watch():
    """An agent does not reconnect its watch after an outage, and does not fall back to HTTP."""
    from runtime_agent.sources.etcd_source import EtcdSource

    original_watch = EtcdSource._read_and_watch
    EtcdSource._read_and_watch = lambda self: 60 if self.fault else original_watch(self)
    inject_etcd_only_delivery()


def inject_stalled_polling():
    """An agent stops fetching over HTTP after a failed request."""
    from runtime_agent.sources.http_source import HttpSource

    original_fetch, failed_sources = HttpSource._fetch_if_due, set()

    def fetch_until_failure(self):
        if self.fault:
            failed_sources.add(self)
        return 60 if self in failed_sources else original_fetch(self)

    HttpSource._fetch_if_due = fetch_until_failure


def inject_ignored_disables():
    """An agent ignores the disabled models of a release."""
    from runtime_agent.protocol import release

    original_parse = release._parse_arm
    release._parse_arm = lambda fields, *rest: original_parse(fields | {"disabled_models": []}, *rest)


def inject_enabling_rollbacks():
    """A rollback enables every model."""
    from control_plane.releases import release_log

    original_append = release_log.append_release

    def append_and_enable(session, namespace, action, *arguments, **options):
        if action == "rollback":
            options["disabled_models"] = ()
        return original_append(session, namespace, action, *arguments, **options)

    release_log.append_release = append_and_enable


def inject_unrepaired_keys():
    """A replica writes to etcd only when an operator makes a change."""
    from control_plane.releases.delivery import ReleaseDelivery

    ReleaseDelivery._reconcile_namespaces = lambda self: 60


def inject_unrepaired_caches():
    """An agent does not retry a failed write of its cache."""
    from runtime_agent.sources.cache import DocumentCache

    DocumentCache._repair_file = lambda self: 60


_SERVER, _SERVICE = "control_plane", "tests.chaos.service"
DEFECTS = {
    "lost_commits": Defect(inject_lost_commits, "nothing_lost", _SERVER, ["crash PostgreSQL"]),
    "downgrades": Defect(inject_downgrades, "never_back", _SERVICE, ["revert the key"]),
    # With no replica to repair it, the edited key lasts longer than the interval between requests.
    "unverified_hashes": Defect(
        inject_unverified_hashes, "only_released", _SERVICE, ["kill both replicas", "tamper with the key"]
    ),
    "request_failures": Defect(inject_request_failures, "no_request_fails", _SERVICE, ["wipe etcd"]),
    "stalled_watch": Defect(inject_stalled_watch, "converges", _SERVICE, ["wipe etcd"]),
    "stalled_polling": Defect(inject_stalled_polling, "converges", _SERVICE, ["kill both replicas"]),
    "etcd_only_delivery": Defect(
        inject_etcd_only_delivery, "either_path", _SERVICE, ["partition agents from etcd"]
    ),
    "ignored_disables": Defect(inject_ignored_disables, "disabled_not_called", _SERVICE, ["compact etcd"]),
    "enabling_rollbacks": Defect(inject_enabling_rollbacks, "disable_persists", _SERVER, ["compact etcd"]),
    "unrepaired_keys": Defect(inject_unrepaired_keys, "key_repaired", _SERVER, ["wipe etcd"]),
    "unrepaired_caches": Defect(
        inject_unrepaired_caches, "cache_repaired", _SERVICE, ["fill a cache's disk"]
    ),
}


def build_launch_command(module, defect_name=None):
    has_defect = defect_name and DEFECTS[defect_name].module == module
    return [sys.executable, "-m", *(["tests.chaos.sabotage", defect_name] if has_defect else []), module]


if __name__ == "__main__":
    DEFECTS[sys.argv[1]].inject()
    sys.argv = sys.argv[2:]
    runpy.run_module(sys.argv[0], run_name="__main__")
