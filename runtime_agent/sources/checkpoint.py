"""The last valid inputs of an agent, from which a supervisor can start another."""

from dataclasses import dataclass, field

from runtime_agent.providers.endpoint import EndpointsByProvider


@dataclass
class Checkpoint:
    """An agent keeps it current. An agent that is given a filled one uses it where its own input is invalid.

    It can be pickled if the providers come from a file.
    """

    release: bytes | None = field(default=None, repr=False)
    keys: bytes | None = field(default=None, repr=False)
    endpoints: EndpointsByProvider = field(default_factory=dict, repr=False)
