"""The injectable faults.

A fault is a function of the cluster and a random generator. It returns a repair function if restarting or
resuming processes is not sufficient for recovery. The runner heals partitions itself, after all other faults.
"""

import json
from contextlib import suppress
from itertools import islice

import psycopg

from runtime_agent.protocol.release import get_release_key
from runtime_agent.transport.etcd import encode_base64
from tests.chaos.infrastructure import ETCD_ADDRESS
from tests.support.synchronization import wait_until


def _create_process_fault(select_targets, *method_names):
    """Create a fault that calls the named methods on each process that `select_targets` returns."""

    def inject_fault(cluster, rng):
        for target in select_targets(cluster, rng):
            for method_name in method_names:
                getattr(target, method_name)()

    return inject_fault


def _create_member_selector(count):
    return lambda cluster, rng: rng.sample(cluster.etcd.members, count)


def _select_leader(cluster, rng):
    return [cluster.etcd.find_leader()]


def _create_replica_selector(count):
    return lambda cluster, rng: rng.sample(cluster.replicas, count)


def _select_service(cluster, rng):
    return [rng.choice(cluster.services)]


def _create_postgres_fault(method_name):
    def inject_fault(cluster, rng):
        getattr(cluster.postgres, method_name)()
        return cluster.postgres.resume if method_name == "suspend" else cluster.postgres.start

    return inject_fault


def _create_data_loss_fault(repair_method_name):
    def inject_fault(cluster, rng):
        cluster.etcd.stop()
        return getattr(cluster.etcd, repair_method_name)

    return inject_fault


def retry_until_success(action):
    """Call `action` until it succeeds, because etcd on a loaded machine can start an election at any time."""

    def try_action():
        try:
            return [action()]
        except Exception as error:
            print("retrying after", repr(error))

    return wait_until(try_action, 90)[0]


def _create_key_fault(compute_value):
    """Create a fault that replaces the release key with `compute_value(live, old)`, or deletes it if None."""

    def inject_fault(cluster, rng):
        key, etcd = get_release_key(rng.choice(cluster.namespaces)), cluster.etcd.client
        live = wait_until(lambda: retry_until_success(lambda: etcd.get_entry(key)).value, 90)
        if value := compute_value(live, cluster.old_values[key]):
            retry_until_success(
                lambda: etcd.call_method("kv/put", {"key": encode_base64(key), "value": encode_base64(value)})
            )
        else:
            retry_until_success(lambda: etcd.call_method("kv/deleterange", {"key": encode_base64(key)}))

    return inject_fault


def _tamper_with_config(live, old):
    release = json.loads(live)
    for arm in (release["stable"], release["stable"].get("published", release["stable"])):
        for name, model in arm["config"]["models"].items():
            model["model"] = f"never-released/{name}"
    return json.dumps(release)


def _compact_etcd(cluster, rng):
    etcd = cluster.etcd.client

    def compact_history():
        response = etcd.call_method("kv/put", {"key": encode_base64("other"), "value": ""})
        etcd.call_method("kv/compaction", {"revision": response["header"]["revision"]})

    retry_until_success(compact_history)


def _partition_agents_from_etcd(cluster, rng):
    service = rng.choice([service for service in cluster.services if service.uses_etcd])
    cluster.network.add_partition(service.address, ETCD_ADDRESS)


def _partition_agents_from_server(cluster, rng):
    replica = rng.choice(cluster.replicas)
    for service in cluster.services:
        cluster.network.add_partition(service.address, replica.address)


def _isolate_service(cluster, rng):
    service = rng.choice(cluster.services)
    for address in (ETCD_ADDRESS, service.replica.address):
        cluster.network.add_partition(service.address, address)


def _create_replica_partition(count):
    def inject_fault(cluster, rng):
        for replica in rng.sample(cluster.replicas, count):
            cluster.network.add_partition(replica.address, ETCD_ADDRESS)

    return inject_fault


def _fill_database_disk(cluster, rng):
    postgres = cluster.postgres

    def poll_postgres():
        if not postgres.running:  # it exits if it cannot write its WAL
            postgres.start()
        with suppress(psycopg.OperationalError):
            return postgres.execute_sql("SELECT 1")

    def repair_database():
        cluster.database_disk.free_space()
        wait_until(poll_postgres, 90)

    cluster.database_disk.fill_space()
    return repair_database


def _fill_cache_disk(cluster, rng):
    disk = rng.choice(cluster.services).cache_disk
    disk.fill_space()
    return disk.free_space


# A round has at most one fault from each group. Key faults come first, because they require a quorum.
FAULT_GROUPS = {
    "key": {
        "delete the key": _create_key_fault(lambda live, old: None),
        "truncate the key": _create_key_fault(lambda live, old: live[: len(live) // 2]),
        "tamper with the key": _create_key_fault(_tamper_with_config),
        "revert the key": _create_key_fault(lambda live, old: old),
        "compact etcd": _compact_etcd,
    },
    "network": {
        "partition agents from etcd": _partition_agents_from_etcd,
        "partition agents from a replica": _partition_agents_from_server,
        "partition agents from both": _isolate_service,
        "partition a replica from etcd": _create_replica_partition(1),
        "partition both replicas from etcd": _create_replica_partition(2),
    },
    "caches": {"fill a cache's disk": _fill_cache_disk},
    "etcd": {
        "kill a member": _create_process_fault(_create_member_selector(1), "kill"),
        "suspend a member": _create_process_fault(_create_member_selector(1), "suspend"),
        "kill the leader": _create_process_fault(_select_leader, "kill"),
        "suspend the leader": _create_process_fault(_select_leader, "suspend"),
        "kill a quorum": _create_process_fault(_create_member_selector(2), "kill"),
        "suspend a quorum": _create_process_fault(_create_member_selector(2), "suspend"),
        "wipe etcd": _create_data_loss_fault("wipe_data"),
        "restore etcd": _create_data_loss_fault("restore_snapshot"),
    },
    "services": {
        "kill a service": _create_process_fault(_select_service, "kill"),
        "suspend a service": _create_process_fault(_select_service, "suspend"),
        "restart a service": _create_process_fault(_select_service, "kill", "start"),
    },
    "replicas": {
        "kill a replica": _create_process_fault(_create_replica_selector(1), "kill"),
        "suspend a replica": _create_process_fault(_create_replica_selector(1), "suspend"),
        "stop a replica": _create_process_fault(_create_replica_selector(1), "terminate"),
        "kill both replicas": _create_process_fault(_create_replica_selector(2), "kill"),
    },
    "database": {
        "crash PostgreSQL": _create_postgres_fault("kill"),
        "suspend PostgreSQL": _create_postgres_fault("suspend"),
        "stop PostgreSQL": _create_postgres_fault("stop"),
        "fill the database's disk": _fill_database_disk,
    },
}
FAULTS = {name: fault for group in FAULT_GROUPS.values() for name, fault in group.items()}


def generate_schedule(rng, count):
    """Yield rounds of overlapping faults. Each group is sampled without replacement, for even coverage."""

    def iter_shuffled(names):
        while True:
            yield from rng.sample(names, len(names))

    name_iterators = {name: iter_shuffled(list(group)) for name, group in FAULT_GROUPS.items()}
    probabilities = dict.fromkeys(FAULT_GROUPS, 0.6) | {"key": 0.9, "etcd": 0.9, "services": 0.8}
    while count:
        selected = (next(name_iterators[name]) for name in FAULT_GROUPS if rng.random() < probabilities[name])
        if faults := list(islice(selected, count)):
            count -= len(faults)
            yield faults
