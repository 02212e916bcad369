"""The entry points that turn text or data into a validated, compiled config."""

import json
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import islice
from typing import Any

from runtime_agent.common.gil_yield import yield_gil_if_large
from runtime_agent.common.messages import Message
from runtime_agent.errors import ConfigError, Problem
from runtime_agent.rules import normalization, schema
from runtime_agent.rules.ruleset import RuleSet, compile_rules
from runtime_agent.rules.semantic_checks import find_semantic_problems

# An agent that follows a server parses no text. One that reads a file has imported this at start-up.
lazy from runtime_agent.rules import document


@dataclass(frozen=True)
class Config:
    """A validated config. `hash` identifies its content, independent of the source text's formatting."""

    data: dict[str, Any]
    hash: str

    @cached_property
    def rules(self) -> RuleSet:
        """The compiled rule set, built on first access."""
        return compile_rules(self.data)


def load_config(source: str | bytes) -> Config:
    """Parse and validate JSON or YAML text. Raises `ConfigError` with the line of each problem."""
    data, locator = document.parse_with_locator(document.decode_source(source))
    try:
        return validate_config(data)
    except ConfigError as error:
        raise ConfigError(document.attach_positions(error.problems, locator)) from None


def validate_config(data: Any) -> Config:
    """Normalize and validate parsed data. Raises `ConfigError`, whose problems have no line numbers."""
    if data is None:
        raise ConfigError([Problem(Message('the config is empty; it needs at least "models"'))])
    data = normalization.normalize_data(data)
    if isinstance(data, dict):
        # Dropped before hashing, so that no release has them: older agents reject unknown fields.
        data = {
            name: value for name, value in data.items() if not name.startswith(normalization.EXTENSION_PREFIX)
        }
    yield_gil_if_large(data)
    digest = compute_content_hash(data)
    yield_gil_if_large(data)
    problems = schema.CONFIG_SCHEMA.find_problems(data) or list(
        islice(find_semantic_problems(data), schema.MAX_PROBLEMS)
    )
    if problems:
        raise ConfigError(problems)
    return Config(data, digest)


def compute_content_hash(data: Any) -> str:
    """Return the SHA-256 hex digest of `data` as canonical JSON.

    Raises `ConfigError` if `data` is not serializable or exceeds `MAX_DATA_BYTES`.
    """
    # Use the standard library's encoder: its number formatting is stable, and stored hashes depend on it.
    try:
        canonical_json = json.dumps(data, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise ConfigError([Problem(Message("cannot be written as JSON: %(error)s", error=error))]) from None
    if len(canonical_json) > normalization.MAX_DATA_BYTES:
        raise ConfigError([Problem(normalization.DOCUMENT_TOO_LARGE)])
    return sha256(canonical_json).hexdigest()
