"""Runs one cluster through rounds of faults and records the history. `launcher` starts this module."""

import json
import math
import random
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runtime_agent.protocol.release import get_release_key
from runtime_agent.transport.etcd import EtcdError
from tests.chaos import checker
from tests.chaos.cluster import start_cluster
from tests.chaos.faults import FAULTS, retry_until_success
from tests.chaos.history import filter_events
from tests.chaos.infrastructure import prepare_namespaces
from tests.chaos.operators import WAIT_TIMEOUT_S, Operator, join_operators, run_operators
from tests.support.server import ApiTestClient
from tests.support.synchronization import wait_until


class RunOptions(NamedTuple):
    directory: str
    rounds: list[list[str]]
    seed: int
    defect_name: str | None = None
    # The longest durations exceed an agent's watch timeout and the database's idle transaction timeout.
    durations_s: Sequence[float] = (0.5, 1, 1, 1.5, 2, 2, 3, 7)
    timeout_s: float = WAIT_TIMEOUT_S  # the run stops if convergence takes longer


class Runner:
    def __init__(self, cluster, options):
        self._cluster, self._options, self._history = cluster, options, cluster.history
        self._rng = random.Random(options.seed)
        self._operator = Operator(cluster, options.seed, timeout_s=30)
        self._round_number = 0
        self._round_start_index = 0

    def run_rounds(self):
        cluster = self._cluster
        self._set_up_cluster()
        for faults in self._options.rounds:
            if not (self._start_round() and self._recover_cluster(self._inject_faults(faults))):
                print(f"seed {self._options.seed} did not converge in round {self._round_number}", flush=True)
                break
        else:
            self._start_round()
        join_operators()
        for service in cluster.services:
            service.kill()
        cluster.network.heal_partitions()
        for namespace, replica in zip(cluster.namespaces, cluster.replicas, strict=True):
            self._operator.record_snapshot(namespace, replica)

    def _set_up_cluster(self):
        cluster = self._cluster
        self._wait_for_replicas({}, len(cluster.replicas))
        cluster.token = cluster.replicas[0].serve.read_env("admin")["GEARPLANE_TOKEN"]
        ApiTestClient(cluster.replicas[0].url, cluster.token).post("/namespaces", name=cluster.namespaces[1])
        for namespace in cluster.namespaces:
            self._publish_release(namespace)
        self._capture_etcd_state()
        cluster.start_services()

    def _capture_etcd_state(self):
        """Store the etcd snapshot and the key values that later faults restore."""
        cluster = self._cluster
        retry_until_success(cluster.etcd.save_snapshot)
        for key in map(get_release_key, cluster.namespaces):
            cluster.old_values[key] = wait_until(
                lambda key=key: retry_until_success(lambda: cluster.etcd.client.get_entry(key)).value,
                WAIT_TIMEOUT_S,
            )

    def _start_round(self):
        """Make a release and wait for convergence, which verifies that every agent still follows."""
        self._round_number += 1
        self._round_start_index = len(self._history.read_events())
        if self._round_number % 5 == 0:
            self._capture_etcd_state()
        for namespace in self._cluster.namespaces:
            sequence = self._publish_release(namespace)
            since = dict.fromkeys(self._cluster.services, time.monotonic())
            self._add_targets("publish", {namespace: sequence}, since)
        return self._wait_for_agents()

    def _publish_release(self, namespace):
        return wait_until(lambda: self._operator.make_change(namespace), WAIT_TIMEOUT_S)["sequence"]

    def _inject_faults(self, faults):
        """Inject `faults` while the operators work, and return the repair functions."""
        seed, repairs = self._options.seed, []
        if not self._options.defect_name:
            print(f"seed {seed}, round {self._round_number}: {', '.join(faults)}", flush=True)
        with run_operators(self._cluster, f"{seed}/{self._round_number}"):
            for name in faults:
                time.sleep(self._rng.uniform(0.1, 0.4))
                self._history.add_event("fault", name=name, round=self._round_number)
                repairs.append(FAULTS[name](self._cluster, self._rng))
            time.sleep(self._rng.choice(self._options.durations_s))
        # The operators have stopped, so no new release can mask a failure of the reconciler.
        return filter(None, reversed(repairs))

    def _recover_cluster(self, repairs):
        """Repair the faults, partitions last, and return whether everything converged."""
        cluster = self._cluster
        for repair in repairs:
            repair()
        for member in cluster.etcd.members:
            member.resume() if member.suspended else member.start()
        for process in (*cluster.services, *cluster.replicas):
            process.start()
        wait_until(lambda: any(member.is_ready() for member in cluster.etcd.members), WAIT_TIMEOUT_S)
        if cluster.network.partitions:
            _, since = self._add_recovery_targets("partition")
            # The agents may have received the live release before the partition began.
            namespace = self._rng.choice(cluster.namespaces)
            sequence = self._publish_release(namespace)
            self._add_targets("partition", {namespace: sequence}, dict.fromkeys(since, time.monotonic()))
            if not self._wait_for_agents():
                return False
            cluster.network.heal_partitions()
        sequences, _ = self._add_recovery_targets("recovery")
        converged = self._wait_for_repairs(sequences) & self._wait_for_agents()
        cluster.etcd.start()
        return converged

    def _add_recovery_targets(self, phase):
        """Require the live releases of each service that has a path, from the time that the path is ready."""
        cluster, ready_at = self._cluster, {}
        self._wait_for_replicas(ready_at, 1)
        sequences = {}
        for namespace in cluster.namespaces:
            get_status = partial(self._operator.send_request, namespace, replica=next(iter(ready_at)))
            sequences[namespace] = wait_until(get_status, WAIT_TIMEOUT_S)["release"]["sequence"]
        self._wait_for_replicas(ready_at, len(cluster.replicas))
        since = {
            service: min(ready_at.values()) if cluster.has_etcd_path(service) else ready_at[service.replica]
            for service in cluster.services
            if cluster.has_etcd_path(service) or cluster.has_http_path(service)
        }
        self._add_targets(phase, sequences, since)
        return sequences, since

    def _wait_for_replicas(self, ready_at, count):
        """Add to `ready_at` the time at which each replica is first ready, until it has `count` of them."""

        def poll_replicas():
            for replica in self._cluster.replicas:
                if replica not in ready_at and replica.poll_ready():
                    ready_at[replica] = time.monotonic()
            return len(ready_at) >= count

        wait_until(poll_replicas, WAIT_TIMEOUT_S)

    def _add_targets(self, phase, sequences, since):
        for service, started_at in since.items():
            for namespace, sequence in sequences.items():
                agents = [agent for agent, name in service.agents.items() if name == namespace]
                self._history.add_event(
                    "target",
                    round=self._round_number,
                    phase=phase,
                    agents=agents,
                    sequence=sequence,
                    since=started_at,
                )

    def _wait_for_agents(self):
        """Return whether every agent reached the targets of this round before the timeout."""
        deadline = time.monotonic() + self._options.timeout_s
        start_events = filter_events(self._history.read_events()[: self._round_start_index], "starting")
        while time.monotonic() < deadline:
            events = start_events + self._history.read_events()[self._round_start_index :]
            lags = checker.iter_convergence_lags(events, filter_events(events, "target"))
            if all(lag < math.inf for *_, lag in lags):
                return True
            time.sleep(0.1)
        return False

    def _wait_for_repairs(self, sequences):
        """Record how long each key and cache takes to hold the live release. Returns false on a timeout."""
        pending = {("key", namespace): partial(self._is_key_current, namespace) for namespace in sequences}
        for service in self._cluster.services:
            for agent, namespace in service.agents.items():
                directory = service.cache_disk.path / agent
                pending["cache", agent] = partial(_is_cache_current, directory, sequences[namespace])
        started_at, lags = time.monotonic(), dict.fromkeys(pending, math.inf)
        while pending and time.monotonic() < started_at + self._options.timeout_s:
            for name, is_current in list(pending.items()):
                if is_current():
                    lags[name] = time.monotonic() - started_at
                    del pending[name]
            time.sleep(0.1)
        for (store, owner), lag_s in lags.items():
            self._history.add_event("repair", round=self._round_number, store=store, owner=owner, lag_s=lag_s)
        return not pending

    def _is_key_current(self, namespace):
        with suppress(EtcdError, ValueError):
            value = json.loads(self._cluster.etcd.client.get_entry(get_release_key(namespace)).value or "")
            return value == self._operator.send_request(namespace, "documents/release")
        return False


def _is_cache_current(directory, sequence):
    return any(json.loads(path.read_bytes())["sequence"] >= sequence for path in directory.glob("*.json"))


def main(options_path):
    options = RunOptions(**json.loads(Path(options_path).read_text()))
    prepare_namespaces()
    with start_cluster(Path(options.directory), options.defect_name) as cluster:
        Runner(cluster, options).run_rounds()


if __name__ == "__main__":
    main(*sys.argv[1:])
