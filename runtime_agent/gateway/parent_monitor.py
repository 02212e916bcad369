"""Stops a worker whose parent process has died, so that it does not keep the port."""

import multiprocessing
import os
import signal
import threading
import time


def stop_with_parent(drain_s: float) -> None:
    """When the parent exits, shut down as on SIGTERM, and exit after `drain_s` at the latest."""

    def wait_for_parent() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(drain_s)
        os._exit(1)

    if (process := multiprocessing.parent_process()) is not None:
        parent = process
        threading.Thread(target=wait_for_parent, name="gearplane-parent", daemon=True).start()
