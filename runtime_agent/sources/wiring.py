"""Builds the parts of an agent that depend on where its releases come from."""

from pathlib import Path
from typing import NamedTuple

from runtime_agent.common.files import hash_text
from runtime_agent.common.shared_table import SharedTable
from runtime_agent.errors import StartupError
from runtime_agent.limits.spend_counters import SpendLedger, get_file_spend_source
from runtime_agent.sources.cache import DocumentCache
from runtime_agent.sources.checkpoint import Checkpoint
from runtime_agent.sources.release_store import ReleaseStore
from runtime_agent.sources.remote_source import RemoteSource
from runtime_agent.transport.control_plane import ControlPlaneSettings
from runtime_agent.transport.etcd import EtcdSettings
lazy from runtime_agent.sources.file_source import FileSource

# An alias is evaluated lazily, so an agent with a server imports no YAML parser or file watcher.
type ReleaseSource = RemoteSource | FileSource


class SourceParts(NamedTuple):
    """A release source, and the state that is stored under its identity."""

    release_store: ReleaseStore
    source: ReleaseSource
    ledger: SpendLedger
    gear_table: SharedTable


def wire_server(
    directory: Path,
    namespace: str,
    checkpoint: Checkpoint | None,
    etcd: EtcdSettings | None,
    control_plane: ControlPlaneSettings | None,
) -> SourceParts:
    """Return the parts that follow `etcd` and `control_plane`. Raises `StartupError` if both are None."""
    storage_key = directory, get_source_id(etcd, control_plane), namespace
    store = ReleaseStore(namespace, DocumentCache(*storage_key), checkpoint)
    source = RemoteSource(store, etcd, control_plane)
    return SourceParts(store, source, SpendLedger(*storage_key), _create_gear_table(*storage_key))


def get_source_id(etcd: EtcdSettings | None, control_plane: ControlPlaneSettings | None) -> str:
    """Return the identity under which a server's state is stored. Raises `StartupError` if both are None."""
    if etcd:
        return ",".join(sorted(etcd.endpoints))
    if control_plane:
        return control_plane.url
    raise StartupError(
        "set GEARPLANE_URL and GEARPLANE_TOKEN, as in the agent.env that `gearplane serve` wrote, "
        "or GEARPLANE_CONFIG to follow a file with no server"
    )


def wire_file(
    directory: Path, namespace: str, checkpoint: Checkpoint | None, path: Path, *, is_directory_chosen: bool
) -> SourceParts:
    """Return the parts that follow the config file `path`. It is cached only if `is_directory_chosen`."""
    path, directory = path.absolute(), directory.absolute()
    storage_key = directory, path.as_uri(), namespace
    store = ReleaseStore(namespace, DocumentCache(*storage_key) if is_directory_chosen else None, checkpoint)
    spend_source = get_file_spend_source(path, is_directory_chosen=is_directory_chosen)
    ledger = SpendLedger(directory, spend_source, namespace, format_1_source=path.as_uri())
    return SourceParts(store, FileSource(path, store), ledger, _create_gear_table(*storage_key))


def _create_gear_table(directory: Path, source: str, namespace: str) -> SharedTable:
    return SharedTable(directory / "gears" / f"{namespace}-{hash_text(source)}")
