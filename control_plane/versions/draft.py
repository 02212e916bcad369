"""A validated config that is not a version yet."""

from dataclasses import dataclass

from runtime_agent.rules import Config, load_config
from runtime_agent.rules.document import decode_source


@dataclass(frozen=True)
class Draft:
    """A valid config and its source text."""

    source: str
    config: Config

    @classmethod
    def from_source(cls, source: str | bytes) -> Draft:
        """Decode, parse and validate `source`. Raises ConfigError if it is invalid."""
        text = decode_source(source)
        return cls(text, load_config(text))

    def has_same_text(self, source: str) -> bool:
        """Return whether `source` is this text, apart from trailing newlines."""
        return self.source.rstrip("\n") == source.rstrip("\n")
