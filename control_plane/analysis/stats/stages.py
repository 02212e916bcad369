"""The parser for canary stages in the CLI and the console."""

import re
from typing import NamedTuple

DEFAULT_MIN_DURATION_S = 300.0

_STAGE_PATTERN = re.compile(r"(\d*\.?\d+)%?(?::(\d*\.?\d+)([smh]))?", re.IGNORECASE)
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600}


class StageList(NamedTuple):
    """Whether a rollout starts with a shadow run, and the `percent` and `least_s` of each later stage."""

    has_shadow: bool
    stages: list[dict[str, float]]


def parse_stages(text: str) -> StageList:
    """Parse text such as "shadow, 5:10m, 25:1h, 50, 100".

    Raises ValueError if a stage is malformed.
    """
    stages = []
    tokens = re.findall(r"[^\s,;，]+", text)
    has_shadow = bool(tokens) and tokens[0].lower() == "shadow"
    for token in tokens[has_shadow:]:
        if token.lower().startswith("shadow"):
            raise ValueError(f"shadow must be the first stage, and takes no duration; got {text!r}")
        match = _STAGE_PATTERN.fullmatch(token)
        if match is None:
            raise ValueError(
                f"{token!r} is not a stage; write a percent with an optional time, such as 25:10m"
            )
        percent, amount, unit = match.groups()
        min_duration_s = float(amount) * _SECONDS_PER_UNIT[unit.lower()] if amount else DEFAULT_MIN_DURATION_S
        stages.append({"percent": float(percent), "least_s": min_duration_s})
    return StageList(has_shadow, stages)
