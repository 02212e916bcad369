"""Seals the ids of state that a provider stores, so that they need no shared store.

A sealed id holds the provider's name, the endpoint's id if it is one of a pool, and the provider's own id,
encrypted with the caller's key. So any worker finds the endpoint, and no other key can open the id.
"""

import base64
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2s
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from runtime_agent.errors import RequestRefused
from runtime_agent.formats.responses.request import TRANSLATED_ID_MARK, get_item_type
from runtime_agent.formats.signatures import tag_signature
from runtime_agent.relay.exchange import HttpError

_SEAL_MARK = ".gps1"
_ITEM_ID_FIELDS = ("id", "approval_request_id", "container_id")


class StateId(NamedTuple):
    """A provider's own id. `provider` is None if the id was not sealed."""

    provider: str | None
    value: str
    token_count: int = 0  # an estimate of the conversation that a response ends
    endpoint: str | None = None


def format_holder(provider: str, endpoint_id: str | None) -> str:
    """Return the `holder` that `StateSealer` seals into an id."""
    return f"{provider}/{endpoint_id}" if endpoint_id else provider


class StateSealer:
    """Seals and opens the ids of one caller. With `is_shared`, other callers use the same providers."""

    def __init__(self, caller_key: str, is_shared: bool) -> None:
        self.is_shared = is_shared
        # Set by `open_request`: the endpoint that holds the state, or else that made the last item.
        self.state_endpoint: str | None = None
        self._cipher = _create_cipher(caller_key)
        self._sealed_item_ids: dict[tuple[str, str], str] = {}  # each delta of a stream repeats its item's id

    def seal_id(self, prefix: str, holder: str, value: str, token_count: int = 0) -> str:
        """Return `prefix`, followed by the other arguments, sealed. It is deterministic."""
        sealed = self._cipher.encrypt(f"{holder}:{token_count}:{value}".encode(), None)
        return f"{prefix}{_SEAL_MARK}{base64.urlsafe_b64encode(sealed).decode().rstrip('=')}"

    def open_reference(self, public_id: Any, field: str) -> StateId:
        """Open an id that refers to stored state. Raises `HttpError` unless it is the caller's."""
        if not isinstance(public_id, str):
            raise RequestRefused(f"{field} must be text")
        if state_id := self._open_id(public_id):
            return state_id
        if not (self.is_shared or "gp1_" in public_id or _SEAL_MARK in public_id):
            return StateId(None, public_id)
        raise HttpError(
            404,
            "state_not_found",
            f"{field} names nothing that a provider has stored for this key. It may be another key's, or a "
            "reply that was not stored: a template, a translation, or one with `store: false`. "
            "Send the earlier messages in the request instead.",
        )

    def open_request(self, body: dict[str, Any]) -> tuple[str | None, int]:
        """Restore the providers' ids in a request. Return the provider of its state, and its tokens."""
        state_ids = []

        def open_field(owner: dict[str, Any], name: str, label: str) -> None:
            if owner.get(name):
                state_ids.append(self.open_reference(owner[name], label))
                owner[name] = state_ids[-1].value

        open_field(body, "previous_response_id", "previous_response_id")
        for name in ("conversation", "container"):
            owner, field = (body[name], "id") if isinstance(body.get(name), dict) else (body, name)
            open_field(owner, field, name)
        for tool in _list_objects(body.get("tools")):
            if isinstance(tool.get("container"), str):
                open_field(tool, "container", "a tool's container")
            elif isinstance(tool.get("environment"), dict):
                open_field(tool["environment"], "container_id", "a tool's container")
        for item in _list_objects(body.get("input")):
            if get_item_type(item) == "item_reference":
                open_field(item, "id", "an item reference")
                continue
            open_field(item, "container_id", "an item's container_id")
            if item_id := self._open_item(item):
                self.state_endpoint = item_id.endpoint
                if item.get("type") == "compaction":
                    state_ids.append(item_id._replace(token_count=0))
        if len(providers := {state_id.provider for state_id in state_ids if state_id.provider}) > 1:
            raise RequestRefused("the request refers to state that is stored by more than one provider")
        if state_ids:
            self.state_endpoint = next(filter(None, (state_id.endpoint for state_id in state_ids)), None)
        return next(iter(providers), None), sum(state_id.token_count for state_id in state_ids)

    def seal_items(self, data: dict[str, Any], holder: str) -> None:
        """Seal the ids of the items and containers in a reply or a stream event, in place."""
        reply = data.get("response") or data.get("message") or data.get("delta")
        reply = reply if isinstance(reply, dict) else data
        if isinstance(tools := reply.get("tools"), list):  # the echo of the request's own
            for tool in _list_objects(tools):
                if isinstance(tool.get("container"), str):
                    tool["container"] = self.seal_id("cntr_", holder, tool["container"])
        self._seal_field(data, "item_id", holder)
        for item in (
            data.get("item"),
            reply.get("container"),
            *(reply.get("output") or reply.get("data") or ()),
        ):
            if isinstance(item, dict):
                for name in _ITEM_ID_FIELDS:
                    self._seal_field(item, name, holder)

    def _seal_field(self, owner: dict[str, Any], name: str, holder: str) -> None:
        if isinstance(value := owner.get(name), str) and value and TRANSLATED_ID_MARK not in value:
            if (sealed_id := self._sealed_item_ids.get((holder, value))) is None:
                prefix = f"{value.partition('_')[0][:16]}_"
                sealed_id = self._sealed_item_ids[holder, value] = self.seal_id(prefix, holder, value)
            owner[name] = sealed_id

    def _open_item(self, item: dict[str, Any]) -> StateId | None:
        """Restore the ids of an item that is sent whole. An id of another key is removed."""
        item_id = None
        for name in _ITEM_ID_FIELDS:
            if isinstance(value := item.get(name), str) and _SEAL_MARK in value:
                if state_id := self._open_id(value):
                    item_id, item[name] = state_id, state_id.value
                else:
                    del item[name]
        provider = item_id.provider if item_id else None
        is_stored_reasoning = item.get("type") == "reasoning" and not item.get("encrypted_content")
        if is_stored_reasoning and (provider or (self.is_shared and not item.get("content"))):
            # The provider would look it up by id, so it goes to its owner, or else to nobody.
            item["encrypted_content"] = tag_signature("", provider or "")
        return item_id

    def _open_id(self, public_id: str) -> StateId | None:
        with suppress(ValueError, InvalidTag):
            sealed = base64.urlsafe_b64decode(public_id.rpartition(_SEAL_MARK)[2] + "==")
            holder, token_count, value = self._cipher.decrypt(sealed, None).decode().split(":", 2)
            provider, _, endpoint_id = holder.partition("/")
            return StateId(provider, value, min(abs(int(token_count)), 10**9), endpoint_id or None)
        return None


@lru_cache(1024)
def _create_cipher(caller_key: str) -> AESSIV:
    return AESSIV(blake2s(caller_key.encode(), person=b"state-id").digest())


def _list_objects(value: Any) -> list[dict[str, Any]]:
    """Return the objects in a list that has not been validated yet."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
