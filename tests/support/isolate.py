"""Runs a command in a network namespace that has only loopback: `python -m tests.support.isolate COMMAND`."""

import fcntl
import os
import socket
import struct
import sys

SET_INTERFACE_FLAGS = 0x8914  # SIOCSIFFLAGS
LOOPBACK_UP_FLAGS = 0x49  # IFF_UP | IFF_LOOPBACK | IFF_RUNNING

if __name__ == "__main__":
    os.unshare(os.CLONE_NEWNET | (os.CLONE_NEWUSER if os.geteuid() else 0))
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", LOOPBACK_UP_FLAGS))
    os.execvp(sys.argv[1], sys.argv[1:])
