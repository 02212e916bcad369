"""The address that `serve` gives to other machines."""

import subprocess
import sys

from tests.support.network import create_machine

PROGRAM = """
import socket
from control_plane.server.addresses import find_remote_host
with socket.create_server(("0.0.0.0", 0)) as listener:
    print(find_remote_host("0.0.0.0", listener))
"""


def test_default_route_gives_the_address_before_its_interface_has_a_carrier():
    with create_machine("10.99.0.2") as machine:
        machine.run_ip("link add eth0 type veth peer eth1")  # eth1 stays down
        machine.run_ip(f"address add {machine.address}/24 dev eth0")
        machine.run_ip("link set eth0 up")
        machine.run_ip("route add default via 10.99.0.1")
        output = subprocess.check_output([*machine.prefix, sys.executable, "-c", PROGRAM], text=True)
    assert output.strip() == machine.address
