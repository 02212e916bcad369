"""A request body whose large fields stay in their JSON encoding until something reads them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import msgspec

from runtime_agent.formats.json_body import decode_raw_fields

_DEFERRED: Any = object()


class DeferredFields(Mapping[str, Any]):
    """A copy of `fields` that drops the values of `names`, and calls `load_value` if one is read."""

    __slots__ = ("_fields", "_load_value")

    def __init__(
        self, fields: Mapping[str, Any], names: Collection[str], load_value: Callable[[str], Any]
    ) -> None:
        self._fields = {name: _DEFERRED if name in names else fields[name] for name in fields}
        self._load_value = load_value

    def __getitem__(self, name: str) -> Any:
        if (value := self._fields[name]) is _DEFERRED:
            value = self._fields[name] = self._load_value(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def extract_encoded_fields(content: bytes, names: Collection[str]) -> dict[str, msgspec.Raw]:
    """Return the encoding of each of `names` that the valid JSON object `content` has. Nothing is copied."""
    return {name: value for name, value in decode_raw_fields(content).items() if name in names}
