"""Signals and resource limits of `serve` and `gateway`. An embedded agent changes neither."""

import os
import resource
import signal
from contextlib import suppress

# Longer than the idle timeout of load balancers (60 s at AWS, 600 s at Google Cloud). If the server closes
# first, the balancer can send a request on the closing connection, and answers 502.
IDLE_CONNECTION_TIMEOUT_S = 620
_MAX_OPEN_FILES = 65_536


def raise_open_file_limit() -> int:
    """Raise the soft limit on open files, usually 1,024, towards the hard limit. Return the new value."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return _MAX_OPEN_FILES
    target_limit = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _MAX_OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, target_limit), hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def is_foreground_process() -> bool:
    """Whether this process should end with its terminal: it has one, and was not started by `nohup`."""
    return signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN and _has_terminal()


def install_operator_signals(stop_with_terminal: bool) -> None:
    """Treat SIGQUIT as SIGTERM, and ignore the signals that ask other servers to reload or to reopen logs.

    With `stop_with_terminal`, a SIGHUP that follows the loss of the terminal is also treated as SIGTERM.
    """
    for reload_signal in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(reload_signal, signal.SIG_IGN)
    signal.signal(signal.SIGQUIT, lambda *_: signal.raise_signal(signal.SIGTERM))
    if stop_with_terminal:
        signal.signal(signal.SIGHUP, _handle_hangup)


def _handle_hangup(*_: object) -> None:
    if not _has_terminal():
        signal.raise_signal(signal.SIGTERM)


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
