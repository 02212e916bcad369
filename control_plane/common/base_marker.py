"""The marker by which an exported config file names the version that it was exported from."""

import re
import secrets
from typing import NamedTuple

_FIELD = "x-gearplane-base"
# A comment in YAML, and an extension field in JSON. Neither affects the config's hash.
_MARKER_PATTERN = re.compile(rf'{_FIELD}"?: *"?(([a-z0-9_-]+)@([0-9]{{1,9}})/([0-9a-f]+))')
_JSON_START_PATTERN = re.compile(r'\s*\{(\s*)(?=")')


class BaseMarker(NamedTuple):
    """A version of a namespace. `export_id` is random, and tells two exports of one version apart."""

    namespace: str
    version: int
    export_id: str


def find_base_marker(source: str, namespace: str) -> BaseMarker | None:
    """Return the marker in `source`, or None if it has none for `namespace`."""
    match = _MARKER_PATTERN.search(source)
    return BaseMarker(match[2], int(match[3]), match[4]) if match and match[2] == namespace else None


def add_base_marker(source: str, namespace: str, version: int) -> str:
    """Return `source` with a new marker, in place of any that it has. JSON stays valid JSON."""
    value = f"{namespace}@{version}/{secrets.token_hex(4)}"
    if match := _MARKER_PATTERN.search(source):
        return f"{source[: match.start(1)]}{value}{source[match.end(1) :]}"
    if match := _JSON_START_PATTERN.match(source):
        return f'{match[0]}"{_FIELD}": "{value}",{match[1]}{source[match.end() :]}'
    return f"# {_FIELD}: {value}\n{source}"
