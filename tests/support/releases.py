"""Builds releases in the control plane's format, for tests that run without a control plane."""

import json
import time

from runtime_agent.protocol.release import get_release_key
from runtime_agent.rules.config import compute_content_hash

RELEASE_KEY = get_release_key("default")
_FIRST_SEQUENCE = int(time.time() * 1000)


def build_config(version):
    """Return a config whose names all contain `version`, so that a test can detect mixed versions."""
    first, spare = f"first-{version}", f"spare-{version}"
    return {
        "models": {first: {"provider": "cloud", "priority": 1}, spare: {"provider": "cloud"}},
        "routes": [{"name": f"rule-{version}", "target": first, "fallback": spare}],
    }


def build_arm(version, data=None, **fields):
    data = build_config(version) if data is None else data
    return {"version": version, "hash": compute_content_hash(data), "config": data} | fields


def build_canary(version, percent, data=None, salt="pepper"):
    return build_arm(version, data, percent=percent, salt=salt)


def get_sequence(version):
    return _FIRST_SEQUENCE + version


def encode_release(version, data=None, **fields):
    """Return a serialized release. Unless `sequence` is given, it increases with `version`."""
    envelope = {
        "format": 1,
        "namespace": "default",
        "sequence": get_sequence(version),
        "action": "publish",
        "last_version": version,
        "stable": build_arm(version, data),
    }
    return json.dumps(envelope | fields, separators=(",", ":"), ensure_ascii=False).encode()
