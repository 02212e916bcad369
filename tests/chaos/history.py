"""The event history of a run: a JSON Lines file to which every process appends."""

import json
import time

HISTORY_FILE_NAME = "history.jsonl"


class History:
    """An append-only event log. Timestamps use the monotonic clock, which all local processes share."""

    def __init__(self, path):
        self.path = path
        self._file = path.open("ab", buffering=0)  # unbuffered, so that SIGKILL loses no events
        self._events = []
        self._offset = 0

    def add_event(self, kind, **fields):
        event = {"kind": kind, "at": time.monotonic(), **fields}
        self._file.write(json.dumps(event).encode() + b"\n")

    def read_events(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            lines, newline, _ = file.read().rpartition(b"\n")
        self._offset += len(lines + newline)
        self._events += map(json.loads, lines.splitlines())
        return self._events

    def close(self):
        self._file.close()


def filter_events(events, kind):
    return [event for event in events if event["kind"] == kind]
