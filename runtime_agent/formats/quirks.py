"""Where OpenAI-compatible vendors differ from OpenAI and from each other. This module is data only."""

import re

from runtime_agent.errors import FaultKind

# Errors are classified by the first of these that matches: the three tables below, in order.

# Wording that overrides the code and the status, which vendors reuse for other faults.
KIND_BY_OVERRIDING_WORDING: dict[FaultKind, re.Pattern[str]] = {
    # One request exceeds a per-minute allowance (OpenAI's 429, Groq's 413), or needs what the model lacks
    # (OpenRouter's 404). Neither says anything about other requests.
    "bad_request": re.compile(
        "request too large|request_too_large|reduce your message size|tokens must be reduced"
        "|no endpoints (?:found that )?support|no endpoints found that can handle"
        # It refers to stored state that does not exist.
        r"|^(?:item|previous response|conversation|container|vector store|prompt) with id\b"
        r"|^(?:file|container) not found: |no such file object"
    ),
}
KIND_BY_CODE: dict[str, FaultKind] = {
    "context_length_exceeded": "context_overflow",
    "exceed_context_size_error": "context_overflow",
    "insufficient_quota": "quota",
    "billing_error": "quota",
    "billing_hard_limit_reached": "quota",
    "billing_not_active": "quota",
    "arrearage": "quota",
    "invalid_api_key": "auth",
    "authentication_error": "auth",
    "not_found_error": "not_found",
    "overloaded_error": "server",
    "model_not_found": "not_found",
    "model_decommissioned": "not_found",
    "deploymentnotfound": "not_found",
    "content_filter": "content_filter",
    "content_policy_violation": "content_filter",
    "data_inspection_failed": "content_filter",
    "rate_limit_exceeded": "throttled",
    "rate_limit_error": "throttled",
    "tool_use_failed": "invalid",  # Groq: the model's own output was malformed
    "json_validate_failed": "invalid",
    "output_parse_failed": "invalid",
}
# Codes with which a Responses stream fails for a fault of the request.
REQUEST_ERROR_CODE = re.compile(r"invalid_prompt|\w*image\w*")
KIND_BY_STATUS: dict[int, FaultKind] = {
    401: "auth",
    402: "quota",
    404: "not_found",
    405: "not_found",
    407: "auth",
    408: "server",
    409: "server",
    410: "not_found",
    429: "throttled",
    498: "server",  # Groq: no capacity in this tier
}
# For any other status.
KIND_BY_WORDING: dict[FaultKind, re.Pattern[str]] = {
    "context_overflow": re.compile(
        "maximum context length|longer than the model's context length|(?:prompt|input) (?:is )?too long"
        "|exceeds the maximum number of tokens allowed|range of input length|prompt exceeds max length"
        "|exceeds? the (?:available )?context (?:size|window|limit)"
    ),
    "quota": re.compile("credit balance is too low|reached your specified .{0,30}usage limits"),
    "auth": re.compile("api key (?:not valid|expired)|incorrect api key"),
    "not_found": re.compile(
        "not a valid model|model not exist|invalid model (?:name|id)|has been decommissioned"
    ),
}
MODERATION_WORDING = re.compile("moderation|flagged")  # a 403 with this is a filter, not a bad key
# A rejection of earlier reasoning, which another provider made.
FOREIGN_REASONING_WORDING = re.compile(
    r"invalid `?(?:signature|data)`? in `?(?:redacted_)?thinking|invalid_encrypted_content|item with id 'rs_"
    r"|^(?=.*reasoning_content)(?=.*(?:extra_forbidden|not permitted|unsupported|unknown))",
    re.DOTALL,
)

REQUEST_ID_HEADERS = (
    "x-request-id",
    "request-id",
    "apim-request-id",
    "x-amzn-requestid",
    "mistral-correlation-id",
)
# A wait that is stated only in the body: Gemini's RetryInfo, or a sentence.
RETRY_DELAY_WORDING = re.compile(rb'(?:"retryDelay": ?"|(?:retry|try again) in )(\d{1,6}(?:\.\d+)?)(ms|s)\b')

# Optional request fields that strict servers reject, each with its replacement, or None to omit it.
REPAIRABLE_FIELDS: dict[str, str | None] = {
    "user": None,
    "safety_identifier": None,
    "prompt_cache_key": None,
    "metadata": None,
    "store": None,
    "stream_options": None,
    "max_tokens": "max_completion_tokens",
    "max_completion_tokens": "max_tokens",
}
# Each has one group, which captures the names of the rejected fields.
UNKNOWN_FIELD_WORDINGS = tuple(
    re.compile(pattern)
    for pattern in (
        r"""(?:unknown|unsupported) (?:parameter|name|field):? \\?["'`](\w+)\\?["'`]""",
        r"unrecognized request arguments? supplied: ([\w, ]+)",
        r"property '(\w+)' is unsupported",
        r"unexpected fields in the request: \{([^}]*)\}",
        r"""extra_forbidden[^\[\]]{0,200}?loc["']: ?\(?\[?["']body["'], ?["'](\w+)["'][\])]""",
        r"""loc["']: ?\(?\[?["']body["'], ?["'](\w+)["'][\])][^\[\]]{0,200}?extra_forbidden""",
    )
)

# Finish reasons that mean that the provider failed in the middle of the reply.
ERROR_FINISH_REASONS = ("error", "insufficient_system_resource", "network_error", "abort")
FILTER_FINISH_REASONS = ("content_filter", "sensitive")

# Fields of a message or a delta that are output, besides `content`.
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
ANSWER_FIELDS = ("tool_calls", "function_call", "refusal", "audio", "images")
# In a stream, text fields arrive in fragments to concatenate, except these, which repeat their whole value.
REPEATED_FIELDS = frozenset(("role", "id", "type", "name", "format", "channel"))
# List items that are fragments of one item, by `type`. Items of other types are complete.
FRAGMENTED_ITEM_TYPES = ("text", "thinking", "reasoning.text", "reasoning.summary")
# Lists whose items are sent again, complete, when they change.
SNAPSHOT_LIST_FIELDS = ("executed_tools",)
KEEP_ALIVE_EVENTS = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")

# Where `usage` has the cached part of the prompt: in `prompt_tokens_details`, or else at its top level.
CACHE_READ_FIELDS = (
    "cached_tokens",
    "num_cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
)
CACHE_WRITE_FIELDS = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")

# Gemini rejects a tool call in history that has no thought signature, unless it has this placeholder.
THOUGHT_SIGNATURE_HOSTS = ("generativelanguage.googleapis.com", "aiplatform.googleapis.com")
THOUGHT_SIGNATURE_PLACEHOLDER = {"google": {"thought_signature": "skip_thought_signature_validator"}}

# JSON Schema keywords that Anthropic's constrained output rejects.
UNENFORCED_SCHEMA_KEYWORDS = frozenset(
    (
        "exclusiveMaximum",
        "exclusiveMinimum",
        "maxItems",
        "maxLength",
        "maximum",
        "minItems",
        "minLength",
        "minimum",
        "multipleOf",
        "uniqueItems",
    )
)

# Request fields that affect caching, billing or logging but not the reply, so a translation may drop them.
HINT_FIELDS = (
    "cache_control",
    "metadata",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "service_tier",
    "store",
)
# The params that are named for chat. Another format sets those that it has an equivalent for.
CHAT_PARAMS = frozenset(
    (
        "temperature",
        "top_p",
        "top_k",
        "min_p",
        "frequency_penalty",
        "presence_penalty",
        "repetition_penalty",
        "seed",
        "stop",
        "max_tokens",
        "max_completion_tokens",
        "reasoning_effort",
        "verbosity",
    )
)
