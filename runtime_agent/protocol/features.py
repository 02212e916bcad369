"""What was added to releases after 0.1.0. Each agent reports the features that it reads."""

from collections.abc import Iterator, Mapping
from importlib import metadata
from typing import Any

DISABLED_MODELS = "disabled_models"
SHADOW = "shadow"

_EMPTY_LIST = "[]"
_MODEL = ("models", "*")
_ROUTES = (("routes", "*"), ("default",))

# Each feature's config paths, where "*" is any key or index, and "[]" requires an empty list. An agent
# without the feature rejects a config that has one of them. Every field that is added to the
# config's schemas needs a row.
FEATURE_PATHS: Mapping[str, tuple[tuple[str, ...], ...]] = {
    "max_output_tokens": ((*_MODEL, "max_output_tokens"),),
    "cache_write_cost_per_k": ((*_MODEL, "cache_write_cost_per_k"),),
    "long_prompt": ((*_MODEL, "long_prompt"),),
    "fallback_on_filter": tuple((*route, "fallback_on_filter") for route in _ROUTES),
    "capabilities": ((*_MODEL, "capabilities"),),
    "allow_degraded": tuple((*route, "allow_degraded") for route in _ROUTES),
    "irreversible": tuple((*route, "irreversible") for route in _ROUTES),
    "empty_fallback": tuple((*route, "fallback", _EMPTY_LIST) for route in _ROUTES),
    "criteria": tuple((*route, "criteria") for route in _ROUTES),
    "scorer": tuple((*route, "gears", "scorer") for route in _ROUTES),
    "currency": (("currency",),),
    DISABLED_MODELS: (),  # a field of the release
    SHADOW: (),  # a field of the release
}
FEATURES = tuple(FEATURE_PATHS)


def _read_version() -> str | None:
    try:
        return metadata.version("gearplane")
    except metadata.PackageNotFoundError:  # vendored, or frozen into an executable
        return None


AGENT_VERSION = _read_version()


def find_config_features(data: Mapping[str, Any]) -> frozenset[str]:
    """Return the features that an agent needs to read the valid config `data`."""
    return frozenset(
        feature for feature, paths in FEATURE_PATHS.items() if any(_has_path(data, path) for path in paths)
    )


def _has_path(value: Any, path: tuple[str, ...]) -> bool:
    return not path or any(_has_path(child, path[1:]) for child in _iter_children(value, path[0]))


def _iter_children(value: Any, key: str) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from (child for name, child in value.items() if key in (name, "*"))
    elif isinstance(value, list) and key == "*":
        yield from value
    elif value == [] and key == _EMPTY_LIST:
        yield value
