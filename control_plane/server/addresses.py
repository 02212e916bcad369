"""The addresses at which clients reach a listening socket."""

import ipaddress
import socket
from contextlib import suppress
from pathlib import Path

import psutil


def get_local_host(host: str) -> str:
    """Return the address at which this machine reaches a server that listens on `host`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def find_remote_host(host: str, listener: socket.socket) -> str | None:
    """Return the address at which other machines reach `listener`, bound to `host`. None on loopback."""
    address = ipaddress.ip_address(listener.getsockname()[0])
    if address.is_loopback:
        return None
    return _find_own_address(listener.family) if address.is_unspecified else host


def build_url(host: str, port: int) -> str:
    """Return the HTTP URL of `host` and `port`."""
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _find_own_address(family: socket.AddressFamily) -> str:
    """Return an address of an active interface, preferably the default route's, or else the host's name."""
    default_interfaces, addresses = _list_default_interfaces(), psutil.net_if_addrs()
    active_interfaces = [name for name, stats in psutil.net_if_stats().items() if stats.isup]
    # The default route's interface may have no carrier yet, as just after a container or machine starts.
    for name in (
        *sorted(default_interfaces, key=lambda name: name not in active_interfaces),
        *active_interfaces,
    ):
        for entry in addresses.get(name, ()):
            if entry.family == family:
                address = ipaddress.ip_address(entry.address)
                if not (address.is_loopback or address.is_link_local):
                    return entry.address
    return socket.gethostname()


def _list_default_interfaces() -> set[str]:
    with suppress(OSError):  # only Linux has the file
        routes = map(str.split, Path("/proc/net/route").read_text().splitlines())
        return {route[0] for route in routes if route[1:2] == ["00000000"]}
    return set()
