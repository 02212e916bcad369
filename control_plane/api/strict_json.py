"""Strict parsing of request bodies, so that no value is silently discarded."""

import json
from typing import Any

from flask.json.provider import DefaultJSONProvider
from werkzeug.exceptions import BadRequest

from runtime_agent.rules.document import reject_duplicate_keys
from runtime_agent.rules.normalization import MAX_ENTRIES


class StrictJsonProvider(DefaultJSONProvider):
    """A JSON provider that rejects duplicate keys and oversized objects."""

    sort_keys = False

    def loads(self, s: str | bytes, **kwargs: Any) -> Any:
        """Parse `s`. Raises BadRequest if it is invalid or exceeds a limit."""
        try:
            return json.loads(s, object_pairs_hook=_build_object)
        except RecursionError:
            raise BadRequest("The JSON is nested too deeply.") from None
        except ValueError as error:
            raise BadRequest(f"The body is not JSON: {error}") from None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MAX_ENTRIES:
        raise BadRequest(f"An object in the JSON has more than {MAX_ENTRIES:,} entries.")
    return reject_duplicate_keys(pairs)
