"""Measures the latency from an API request until agents serve the release, compared with etcd alone."""

import json
import time
from functools import partial
from statistics import median
from subprocess import PIPE

from benchmarks.speed import inputs
from benchmarks.speed.harness import BOTH_CORES, build_module_command, pin_to_cores
from benchmarks.speed.watchers import BASELINE_KEY
from runtime_agent.protocol.release import get_release_key
from runtime_agent.transport.etcd import EtcdClient, EtcdSettings, encode_base64
from tests.support.etcd import EtcdServer

ROUTE_COUNT = 20


def measure_agent_delivery(harness, results):
    server = harness.start_server("server", cores=BOTH_CORES)
    password = json.loads((server.data_dir / "server.json").read_text())["etcd_root_password"]
    etcd = EtcdClient(EtcdSettings((server.read_env("agent")["GEARPLANE_ETCD"],), "root", password))
    timer = _DeliveryTimer(harness, server, etcd, "agent", 1, idle_s=0.03)

    def run_round():
        times = harness.measure_interleaved(
            {
                "Publish as YAML": partial(timer.publish_config, inputs.render_yaml),
                "Publish as JSON": partial(timer.publish_config, json.dumps),
                "Rollback": timer.roll_back,
                "baseline": timer.put_baseline_key,
            },
            rounds=11,
        )
        return {name: median(samples) for name, samples in times.items()}

    rounds = [run_round() for _ in range(harness.rounds)]
    baseline_samples = [medians["baseline"] for medians in rounds]
    for workload, limit in (("Publish as YAML", 5), ("Publish as JSON", 5), ("Rollback", 3)):
        samples = [medians[workload] for medians in rounds]
        results.add_comparison(
            f"{workload}, until applied", "s", samples, "put and watch", baseline_samples, at_most=limit
        )


def measure_fleet_delivery(harness, results):
    # Authentication is off, because 1,000 logins on two cores would dominate the run time.
    with pin_to_cores(BOTH_CORES):
        etcd = EtcdServer(harness.directory / "etcd").start()
    harness.callback(etcd.stop)
    server = harness.start_server("server", "--etcd", etcd.url, cores=BOTH_CORES)
    watcher_count = 200 if harness.quick else 1000
    timer = _DeliveryTimer(harness, server, etcd.client, "watcher", watcher_count, idle_s=0.2)
    measurements = {
        "publish": partial(timer.publish_config, json.dumps),
        "rollback": timer.roll_back,
        "baseline": timer.put_baseline_key,
    }
    harness.measure_interleaved(measurements, 1)
    times = harness.measure_interleaved(measurements, 2 * harness.rounds - 1)
    workload = f"Rollback, until applied in {watcher_count:,} watchers"
    results.add_comparison(workload, "s", times["rollback"], "etcd's fan-out", times["baseline"], at_most=2)


class _DeliveryTimer:
    """Each public method makes a change, and returns the seconds until the last watcher has applied it."""

    def __init__(self, harness, server, etcd, kind, watcher_count, idle_s):
        self._api, self._etcd, self._idle_s, self._revision = server.api, etcd, idle_s, 0
        self._live_sequence = self._api.publish(inputs.build_config(ROUTE_COUNT))["release"]["sequence"]
        env = server.read_env("agent") | {"GEARPLANE_CACHE_DIR": str(harness.directory / "cache")}
        self._agent_output, self._baseline_output = (
            harness.start_process(
                watcher_kind,
                [*build_module_command("watchers"), watcher_kind, watcher_count],
                BOTH_CORES,
                env,
                stdout=PIPE,
            ).stdout
            for watcher_kind in (kind, "baseline")
        )
        assert self._agent_output.readline()
        assert self._baseline_output.readline()

    def publish_config(self, serialize):
        self._revision += 1
        text = serialize(inputs.build_config(ROUTE_COUNT, revision=self._revision))
        return self._time_change(self._agent_output, lambda: self._record_outcome(self._api.publish(text)))

    def roll_back(self):
        return self._time_change(
            self._agent_output,
            lambda: self._record_outcome(self._api.post("rollback", expect=self._live_sequence)),
        )

    def put_baseline_key(self):
        value = self._etcd.get_entry(get_release_key("default")).value
        put = {"key": encode_base64(BASELINE_KEY), "value": encode_base64(value)}
        return self._time_change(self._baseline_output, lambda: self._etcd.call_method("kv/put", put))

    def _record_outcome(self, outcome):
        assert outcome["changed"]
        assert outcome["delivered"]
        self._live_sequence = outcome["release"]["sequence"]

    def _time_change(self, watcher_output, make_change):
        time.sleep(self._idle_s)
        with pin_to_cores(BOTH_CORES):
            started_at = time.monotonic()
            make_change()
            return float(watcher_output.readline()) - started_at
