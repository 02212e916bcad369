"""The currency in which a namespace's amounts are shown."""

from sqlalchemy.orm import Session

from control_plane.releases import release_log
from control_plane.versions import store
from runtime_agent.rules.ruleset import DEFAULT_CURRENCY


def get_currency(session: Session, namespace: str) -> str:
    """Return the ISO 4217 code of the live stable version's prices."""
    live = release_log.get_live_release(session, namespace)
    return str(store.decode_config_data(live.stable if live else None).get("currency", DEFAULT_CURRENCY))
