"""Allocates loopback ports that do not collide between test processes."""

import itertools
import os
import socket
from collections import deque

# Below the ephemeral port range, so that a stopped server's port is still free when it restarts.
_PORTS = range(10_000, 30_000)
_candidates = itertools.islice(itertools.cycle(_PORTS), os.getpid() * 211 % len(_PORTS), None)
# Binding the UDP port with the same number reserves a TCP port against other test processes.
_reservations = deque()
_MAX_RESERVATIONS = 64


def find_free_port():
    for port in itertools.islice(_candidates, len(_PORTS)):
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
            continue
        _reservations.append(reservation)
        if len(_reservations) > _MAX_RESERVATIONS:
            _reservations.popleft().close()
        return port
    raise OSError(f"no free loopback port in {_PORTS}")
