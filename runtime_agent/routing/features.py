"""The request features that routes match on."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict

import msgspec

from runtime_agent.errors import RequestRefused
from runtime_agent.formats.tokens import estimate_input_tokens
from runtime_agent.rules.scorer import Scorer

MAX_LABELS = 100
MAX_TASK_ID_LENGTH = 128
NO_INTENT = "auto"  # the `model` of a request that has no intent

MALFORMED_REQUEST_MESSAGE = (
    'the request must be JSON data with "messages", a list of objects whose "content" '
    "is text or a list of parts"
)
MALFORMED_REQUEST_ERRORS = (AttributeError, KeyError, TypeError, UnicodeError, RecursionError)

_Amount = Annotated[int, msgspec.Meta(ge=0, le=10**12)] | Annotated[float, msgspec.Meta(ge=0, le=10**12)]
_Signal = Annotated[float, msgspec.Meta(ge=0, le=1)]


class FeatureArguments(TypedDict, total=False):
    """The keyword arguments that a caller passes to describe a request.

    The default `key` is the request's `user` or `safety_identifier`, or `metadata.user_id` in Messages. With
    none, each request is drawn at random. A value of the wrong type raises `RequestRefused`.

    The input estimate counts 1.3 tokens for a CJK character (U+3000 to U+D7FF, U+F000 to U+FFFF) and 0.25 for
    any other, over message text and the JSON of tools and tool calls, and 1,000 for each image, sound or
    file. It is rounded up.
    """

    intent: str | None  # what the request is for; default: its `model`, unless that is `auto`
    key: object  # a user or conversation id, which makes canaries, splits and gears sticky
    labels: Mapping[str, str] | None  # such as `{"plan": "enterprise"}`
    tools_count: int | None  # default: the length of `tools`
    est_input_tokens: float | None  # default: an estimate from the request
    est_output_tokens: float | None  # default: the request's output limit
    latency_budget_ms: float | None  # how long the caller can wait
    gear: Literal["fast", "slow", "auto"] | None  # a gear to use in place of the score
    irreversible: bool  # true if the request deletes, pays or sends
    allow_degraded: bool  # false to fail rather than get a weaker model or a template
    complexity: float | None  # from 0 to 1; it selects the gears' formula in place of the scorer
    reasoning: float | None  # from 0 to 1, for the formula
    open_ended: float | None  # from 0 to 1, for the formula
    task_id: object  # groups the steps of a task, in up to 128 characters; default: the trace id


class Features(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The validated features of a request. None means that the feature is absent."""

    intent: str | None = None
    key: Any = None
    labels: Annotated[dict[str, str], msgspec.Meta(max_length=MAX_LABELS)] | None = None
    tools_count: _Amount | None = None
    est_input_tokens: _Amount | None = None
    est_output_tokens: _Amount | None = None
    latency_budget_ms: _Amount | None = None
    gear: Literal["fast", "slow", "auto"] | None = None
    irreversible: bool = False
    complexity: _Signal | None = None
    reasoning: _Signal | None = None
    open_ended: _Signal | None = None
    allow_degraded: bool = True
    task_id: Any = None

    @property
    def sticky_key(self) -> str | None:
        """What keeps related requests in one arm: the key, or else the task."""
        return self.key or self.task_id or None

    def get_recorded_score(self, scorer: Scorer) -> float | None:
        """Return the score of a text that is no longer at hand. Only a recorded request has one."""
        return None


def extract_features(arguments: Mapping[str, Any], request: Mapping[str, Any] | None = None) -> Features:
    """Validate `arguments`, and derive missing features from the OpenAI chat `request`.

    The request's `model` is the intent, and its `user` or `safety_identifier` is the key.
    Raises `RequestRefused` if a feature is invalid or `request` is malformed.
    """
    try:
        features = msgspec.convert(arguments, Features)
    except msgspec.ValidationError as error:
        raise RequestRefused(f"invalid request feature: {error}") from None
    if request is not None:
        try:
            _derive_features(features, request)
        except MALFORMED_REQUEST_ERRORS:
            raise RequestRefused(MALFORMED_REQUEST_MESSAGE) from None
    if features.key is not None:
        # Callers also pass integers and UUIDs. An empty key becomes None, because it would assign all
        # anonymous users to one bucket.
        features.key = str(features.key) or None
    if features.task_id is not None:
        features.task_id = parse_task_id(features.task_id)
    return features


def parse_task_id(value: object) -> str | None:
    """Return a task id, such as a UUID, as text, or None if it is empty. Raises `RequestRefused`."""
    text = "" if value is None else str(value)
    if len(text) > MAX_TASK_ID_LENGTH:
        raise RequestRefused(f"task_id may have at most {MAX_TASK_ID_LENGTH} characters, got {len(text):,}")
    return text.encode(errors="replace").decode() or None


def _derive_features(features: Features, request: Mapping[str, Any]) -> None:
    if features.intent is None and isinstance(model := request.get("model"), str) and model != NO_INTENT:
        features.intent = str.__str__(model) or None  # a subclass of str cannot be encoded in a report
    if features.key is None:
        features.key = request.get("user") or request.get("safety_identifier") or None
    if features.est_input_tokens is None:
        features.est_input_tokens = estimate_input_tokens(request)
    if features.tools_count is None:
        features.tools_count = len(request.get("tools") or ())
    if features.est_output_tokens is None:
        limit = request.get("max_completion_tokens") or request.get("max_tokens")
        if limit is not None and (type(limit) is not int or not 0 <= limit <= 10**12):
            field = "max_completion_tokens" if request.get("max_completion_tokens") else "max_tokens"
            # Report only the type of a non-number, which could contain prompt text.
            is_printable = isinstance(limit, int | float) and abs(limit) < 2**63
            actual = limit if is_printable else f"a value of type {type(limit).__name__}"
            raise RequestRefused(f"{field} must be an integer from 0 to 10^12, got {actual}")
        features.est_output_tokens = limit
