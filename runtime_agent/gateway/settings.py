"""The settings that the gateway's parent process passes to each worker."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from runtime_agent import Agent
from runtime_agent import settings as variables
from runtime_agent.gateway.access_log import DISABLED
from runtime_agent.protocol.keys import KeySet
from runtime_agent.sources.cache import DocumentCache
from runtime_agent.sources.checkpoint import Checkpoint
from runtime_agent.sources.key_source import KeySource
from runtime_agent.sources.key_store import KeyStore
from runtime_agent.sources.wiring import get_source_id


@dataclass(frozen=True)
class GatewaySettings:
    """What each worker needs to start. With no `config` file, rules come from the server.

    The parent's own agent keeps `checkpoint` current, and each worker gets a copy as it is spawned.
    """

    config: str | None
    providers: str
    keys: tuple[str, ...] = field(repr=False)
    max_body_bytes: int
    metrics_dir: Path
    drain_s: int
    cors_origins: frozenset[str] = frozenset()
    access_log: str = DISABLED
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def start_agent(self, reporting: bool = True) -> Agent:
        """Start an agent. With `reporting` false, it sends the control plane nothing."""
        if self.config:
            return Agent.from_file(self.config, providers=self.providers, checkpoint=self.checkpoint)
        env = {"GEARPLANE_SERVICE": "gateway", **os.environ}
        return Agent.from_env(env, providers=self.providers, checkpoint=self.checkpoint, reporting=reporting)

    def start_key_source(self, on_change: Callable[[KeySet], None]) -> KeySource | None:
        """Start passing the server's keys to `on_change`. Return None if the gateway follows a file."""
        env = os.environ
        if self.config or variables.get_config_path(env):
            return None
        etcd, control_plane = variables.get_etcd_settings(env), variables.get_control_plane_settings(env)
        namespace, directory = variables.get_namespace(env), variables.get_cache_directory(env) / "keys"
        cache = DocumentCache(directory, get_source_id(etcd, control_plane), namespace)
        source = KeySource(KeyStore(namespace, cache, self.checkpoint, on_change), etcd, control_plane)
        source.start()
        return source
