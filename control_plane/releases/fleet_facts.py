"""What release actions need to know about the agents. `telemetry`, a higher layer, supplies it."""

from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from sqlalchemy.orm import Session

from control_plane.common.errors import Message

type BoundProvidersQuery = Callable[[Session, str], Mapping[str, frozenset[str]]]


class FleetQueries(NamedTuple):
    """Queries of a namespace's agents. Each takes a session and the namespace's name."""

    get_bound_providers: BoundProvidersQuery  # by service
    get_served_sequence: Callable[[Session, str], int]
    list_old_agent_warnings: Callable[[Session, str, Set[str]], list[Message]]  # for a set of features
