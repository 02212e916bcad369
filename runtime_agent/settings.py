"""Reads the agent's GEARPLANE_* environment variables."""

import socket
import sys
from collections.abc import Mapping
from pathlib import Path

import platformdirs

from runtime_agent.errors import StartupError
from runtime_agent.protocol.release import DEFAULT_NAMESPACE, NAMESPACE_PATTERN, NAMESPACE_REQUIREMENT
from runtime_agent.transport.control_plane import ControlPlaneSettings
from runtime_agent.transport.etcd import EtcdError, EtcdSettings


def get_namespace(env: Mapping[str, str], override: str | None = None) -> str:
    """Return `override`, GEARPLANE_NAMESPACE or the default. Raises `StartupError` for an invalid name."""
    name = override or _get_variable(env, "NAMESPACE") or DEFAULT_NAMESPACE
    if not NAMESPACE_PATTERN.fullmatch(name):
        raise StartupError(f"{name!r} is invalid: {NAMESPACE_REQUIREMENT}")
    return name


def get_etcd_settings(env: Mapping[str, str]) -> EtcdSettings | None:
    """Return the GEARPLANE_ETCD* settings. Raises `StartupError` if they are invalid.

    Returns None if GEARPLANE_ETCD is unset, or if GEARPLANE_ETCD_ONLY_ON is another machine's address.
    """
    if not _get_variable(env, "ETCD"):
        return None
    etcd_host = _get_variable(env, "ETCD_ONLY_ON")
    if etcd_host and _get_variable(env, "URL") and not _is_own_address(etcd_host):
        return None
    try:
        return EtcdSettings.from_env(env["GEARPLANE_ETCD"], env)
    except EtcdError as error:
        raise StartupError(f"GEARPLANE_ETCD is invalid: {error}") from None


def get_config_path(env: Mapping[str, str]) -> str | None:
    """Return GEARPLANE_CONFIG, or None if it is unset or blank. Raises `StartupError` beside a server."""
    path = _get_variable(env, "CONFIG")
    for name in ("URL", "ETCD"):
        if path and _get_variable(env, name):
            raise StartupError(
                f"GEARPLANE_CONFIG and GEARPLANE_{name} are both set; "
                "an agent follows either a file or a server, so unset one"
            )
    return path or None


def get_cache_directory(env: Mapping[str, str]) -> Path:
    """Return GEARPLANE_CACHE_DIR, or a directory in the user's cache."""
    return Path(_get_variable(env, "CACHE_DIR") or platformdirs.user_cache_path("gearplane") / "agent")


def get_providers_path(env: Mapping[str, str]) -> str | None:
    """Return GEARPLANE_PROVIDERS, or None if it is unset or blank."""
    return _get_variable(env, "PROVIDERS") or None


def get_decision_log_path(env: Mapping[str, str]) -> str | None:
    """Return GEARPLANE_DECISION_LOG, or None if it is unset or blank."""
    return _get_variable(env, "DECISION_LOG") or None


def get_shadow_log_path(env: Mapping[str, str]) -> str | None:
    """Return GEARPLANE_SHADOW_LOG as an absolute path, or None if it is unset or blank."""
    return str(Path(path).absolute()) if (path := _get_variable(env, "SHADOW_LOG")) else None


def get_control_plane_settings(env: Mapping[str, str]) -> ControlPlaneSettings | None:
    """Return the control plane's settings, or None if GEARPLANE_URL is unset.

    Raises `StartupError` if GEARPLANE_URL is set without a valid GEARPLANE_TOKEN.
    """
    url, token = _get_variable(env, "URL"), _get_variable(env, "TOKEN")
    if not url:
        return None
    if not token:
        raise StartupError("GEARPLANE_URL is set without GEARPLANE_TOKEN; set both")
    if not (token.isascii() and token.isprintable()):
        raise StartupError("GEARPLANE_TOKEN must contain only printable ASCII characters")
    service = _get_variable(env, "SERVICE") or Path(sys.argv[0]).stem.strip("_")
    return ControlPlaneSettings(
        url.rstrip("/"), token, service[:128] if service and not service.startswith("-") else "python"
    )


def _is_own_address(host: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except OSError, ValueError, TypeError:
        return False
    return True


def _get_variable(env: Mapping[str, str], name: str) -> str:
    """Strip the value, because one from a secret file or an env file with CRLF ends with a newline."""
    return env.get(f"GEARPLANE_{name}", "").strip()
