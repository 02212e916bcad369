"""Resolves the audit log's `actor` filter."""

from dataclasses import replace

import sqlalchemy as sa
from sqlalchemy.orm import Session

from control_plane.access import accounts, tokens
from control_plane.access.tables import Token
from control_plane.audit import AuditFilter


def resolve_actor_filter(
    session: Session, event_filter: AuditFilter, *, include_owned_tokens: bool = False
) -> AuditFilter:
    """Make `event_filter` exact if its `actor` is the full name of a user or a token.

    Any other text remains a substring. With `include_owned_tokens`, a user's name also selects their tokens.
    """
    if not (text := event_filter.actor):
        return event_filter
    if user := accounts.find_user(session, text):
        owners = tokens.get_owners_by_actor(session) if include_owned_tokens else {}
        actors = [user.name, *(actor for actor, owner in owners.items() if owner == user.name)]
    else:
        token_actors = (token.actor_name for token in session.scalars(sa.select(Token)))
        actors = [actor for actor in token_actors if actor.lower() == text.strip().lower()]
    return replace(event_filter, actor=None, exact_actors=actors) if actors else event_filter
