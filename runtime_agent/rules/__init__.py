"""Turns config text into a validated, compiled, immutable rule set. No I/O."""

from runtime_agent.rules.config import Config, load_config, validate_config
from runtime_agent.rules.ruleset import RuleSet

__all__ = ["Config", "RuleSet", "load_config", "validate_config"]
