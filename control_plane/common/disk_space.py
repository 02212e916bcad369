"""Detection of a full disk."""

import os
from pathlib import Path

# With less than this, SQLite's write-ahead log cannot hold one version of the largest config.
_MIN_FREE_BYTES = 4 * 1024 * 1024


def is_disk_full(directory: Path) -> bool:
    """Return whether the file system of `directory` is out of blocks or inodes. False if it is unreadable."""
    try:
        stats = os.statvfs(directory)
    except OSError:
        return False
    # A file system with no inode limit reports a total of 0.
    return stats.f_bavail * stats.f_frsize < _MIN_FREE_BYTES or stats.f_files > stats.f_favail == 0
