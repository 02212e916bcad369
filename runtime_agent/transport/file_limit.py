"""The process's limit on open files, which connections count against."""

import errno
import os
import resource
from contextlib import ExitStack

from runtime_agent.errors import ResourceExhaustedError

# A new connection also opens files to resolve the name and to read certificates.
_FILES_PER_CONNECTION = 8


def get_idle_connection_limit() -> int:
    """Return how many idle connections a pool may keep: at most 256, and 1/16 of the file limit."""
    soft_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 256 if soft_limit == resource.RLIM_INFINITY else max(1, min(256, soft_limit // 16))


def detect_file_shortage() -> ResourceExhaustedError | None:
    """Return an error if this process cannot open the files of one more connection."""
    try:
        with ExitStack() as stack:
            for _ in range(_FILES_PER_CONNECTION):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            return ResourceExhaustedError(
                f"this process has reached its limit of {limit:,} open files (ulimit -n)"
            )
    return None
