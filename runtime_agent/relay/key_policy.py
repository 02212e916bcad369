"""Applies an issued key's allowed intents, team and labels to a request."""

from typing import Any

from runtime_agent.protocol.keys import TEAM_LABEL, Caller
from runtime_agent.relay.exchange import HttpError
from runtime_agent.routing.features import NO_INTENT
from runtime_agent.rules.schema import quote_value


def is_intent_allowed(caller: Caller | None, intent: object) -> bool:
    """Return whether `caller` may use `intent`, which is also the name of an embedding model."""
    return caller is None or not caller.key.intents or (intent or NO_INTENT) in caller.key.intents


def check_intent_allowed(caller: Caller | None, intent: object) -> None:
    """Raise `HttpError` unless `caller` may use `intent`."""
    if caller and not is_intent_allowed(caller, intent):
        name = quote_value(intent or NO_INTENT)
        message = f"the key {caller.key.name} may not use {name}; it allows {', '.join(caller.key.intents)}"
        raise HttpError(403, "intent_not_allowed", message)


def apply_key_policy(caller: Caller, options: dict[str, Any], model: object) -> None:
    """Check the intent of a request with `options` and `model`, and set the key's labels in `options`."""
    key = caller.key
    if key.intents:
        check_intent_allowed(caller, options.get("intent", model))
    labels = options["labels"] = options.get("labels", {}) | key.labels
    if key.team:
        labels[TEAM_LABEL] = key.team
    else:
        labels.pop(TEAM_LABEL, None)
