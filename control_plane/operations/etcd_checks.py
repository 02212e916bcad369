"""The doctor's checks of etcd. All are read-only."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from urllib3.util import parse_url

from control_plane.operations.findings import (
    DoctorFinding,
    find_advice,
    is_loopback,
    report_ok,
    report_problem,
    report_warning,
)
from control_plane.server import etcd_access
from control_plane.server.installation import EtcdCredentials
from runtime_agent.protocol.release import KEY_PREFIX, get_release_key
from runtime_agent.transport.etcd import EtcdClient, EtcdError, EtcdSettings, encode_base64

_MIN_SECURE_VERSION = (3, 5, 37)
_SECURE_ADVICE = "Run `gearplane etcd secure`."
_CREDENTIALS_ADVICE = (
    f"Check GEARPLANE_ETCD_USER and GEARPLANE_ETCD_PASSWORD. If etcd lacks that user: {_SECURE_ADVICE}"
)
_ADVICE = {
    "certificate verify failed": "Check GEARPLANE_ETCD_CA_FILE, and that the certificate names this host.",
    "certificate": "Set GEARPLANE_ETCD_CERT_FILE and GEARPLANE_ETCD_KEY_FILE to a client certificate.",
    "ssl": "Check that the endpoint's scheme, http or https, is the one that etcd listens with.",
    "needs credentials": _CREDENTIALS_ADVICE,
    "authentication failed": _CREDENTIALS_ADVICE,
    "permission denied": f"The server's user must read and write {KEY_PREFIX}. {_SECURE_ADVICE}",
    "no leader": "The cluster has lost its quorum. Start the members that are down.",
    "json gateway": "Check the port and the scheme, and that etcd has enable-grpc-gateway on.",
}


def check_health(credentials: EtcdCredentials) -> Iterator[DoctorFinding]:
    """Check each endpoint's reachability, cluster id, alarms and use of TLS."""
    settings = credentials.server
    with ThreadPoolExecutor() as pool:
        responses = dict(
            zip(settings.endpoints, pool.map(_fetch_status, _split_by_endpoint(settings)), strict=True)
        )
    reachable = {url: response for url, response in responses.items() if not isinstance(response, EtcdError)}
    start_advice = (
        "Start `gearplane serve`, which runs it." if credentials.managed else "Start it, or correct --etcd."
    )
    for url, response in responses.items():
        if url in reachable:
            yield report_ok(f"{url} is reachable (etcd {response.get('version', 'of unknown version')}).")
        else:
            yield (report_warning if reachable else report_problem)(
                str(response), find_advice(response, _ADVICE, start_advice)
            )
    for version in sorted({status["version"] for status in reachable.values() if "version" in status}):
        yield from check_version(version, is_managed=credentials.managed)
    if len({status["header"]["cluster_id"] for status in reachable.values()}) > 1:
        yield report_problem(
            "The endpoints belong to different clusters.", "List the members of only one cluster."
        )
    if alarms := {alarm for status in reachable.values() for alarm in status.get("errors", ())}:
        yield report_problem(
            f"etcd has raised an alarm, and rejects writes: {'; '.join(sorted(alarms)).strip()}",
            "Run `etcdctl compact`, `etcdctl defrag` and `etcdctl alarm disarm`, and set auto-compaction.",
        )
    urls = [parse_url(url) for url in settings.endpoints]
    if any(url.scheme == "http" and not is_loopback(url.host or "") for url in urls):
        yield report_warning(
            "Passwords and releases reach etcd unencrypted.", "Serve etcd over TLS, and use https."
        )


def check_version(version: str, *, is_managed: bool) -> Iterator[DoctorFinding]:
    """Warn if etcd `version` is past its end of life, or lacks known authentication fixes."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    if numbers and numbers < _MIN_SECURE_VERSION:
        is_end_of_life = numbers[:2] < _MIN_SECURE_VERSION[:2]
        cause = "is past its end of life" if is_end_of_life else "lacks authentication fixes"
        minimum = ".".join(map(str, _MIN_SECURE_VERSION))
        yield report_warning(
            f"etcd {version} {cause}.",
            f"It listens only on loopback. Put etcd {minimum} or newer on PATH, and restart the server."
            if is_managed
            else f"Upgrade to {minimum} or newer, and let only the server and agents reach its port.",
        )


def check_permissions(credentials: EtcdCredentials, namespaces: list[str]) -> Iterator[DoctorFinding]:
    """Check that authentication is on, the server's user can write, and the agents' can only read."""
    if etcd_access.is_auth_disabled(credentials.server):
        yield report_problem(
            "etcd authentication is disabled: any client can change the routing.", _SECURE_ADVICE
        )
        return
    with closing(EtcdClient(credentials.server)) as server:
        if denied := [name for name in namespaces if not _can_access(server, name, write=True)]:
            yield report_problem(
                f"The server cannot write {', '.join(denied)} to etcd.", _ADVICE["permission denied"]
            )
        else:
            yield report_ok(f"The server's etcd user, {credentials.server.user}, can write every namespace.")
    user = credentials.agent.user
    if user is None:
        advice = "Set GEARPLANE_AGENT_ETCD_USER and GEARPLANE_AGENT_ETCD_PASSWORD, and restart the server."
        yield report_warning("agent.env has no etcd user, so it cannot start an agent.", advice)
        return
    with closing(EtcdClient(credentials.agent)) as agent:
        try:
            unreadable = [name for name in namespaces if not _can_access(agent, name, write=False)]
            writable = [name for name in namespaces if _can_access(agent, name, write=True)]
        except EtcdError as error:
            advice = f"Correct GEARPLANE_AGENT_ETCD_PASSWORD. To set it in etcd: {_SECURE_ADVICE}"
            yield report_problem(f"The agents' etcd user, {user}, cannot log in: {error}", advice)
            return
    if writable:
        yield report_problem(
            f"The agents' etcd user, {user}, can write {', '.join(writable)}: any service can reroute.",
            f"Give agents a separate read-only user. {_SECURE_ADVICE}",
        )
    if unreadable:
        yield report_warning(
            f"The agents' etcd user, {user}, cannot read {', '.join(unreadable)}.",
            "Give those agents a user with `gearplane etcd add-agent NAME -n NAMESPACE`.",
        )
    if not writable and not unreadable:
        yield report_ok(f"The agents' etcd user, {user}, can read every namespace and write none.")


def _split_by_endpoint(settings: EtcdSettings) -> list[EtcdSettings]:
    return [replace(settings, endpoints=(url,)) for url in settings.endpoints]


def _fetch_status(settings: EtcdSettings) -> Any:
    with closing(EtcdClient(settings)) as client:
        try:
            # A read requires a quorum, whereas a status request does not.
            range_response = client.call_method(
                "kv/range", {"key": encode_base64(KEY_PREFIX), "count_only": True}
            )
        except EtcdError as error:
            return error
        with suppress(EtcdError):  # some etcd versions restrict the status to root
            return client.call_method("maintenance/status", {})
        return range_response


def _can_access(client: EtcdClient, namespace: str, *, write: bool) -> bool:
    """Test a permission without side effects.

    etcd authorizes both branches of a transaction, including the branch that it does not execute.
    """
    key = {"key": encode_base64(get_release_key(namespace))}
    operation = {"request_delete_range" if write else "request_range": key}
    try:
        client.call_method("kv/txn", {"failure": [operation]})
    except EtcdError as error:
        if "permission denied" in str(error):
            return False
        raise
    return True
