"""Conversion of an export's token counts to the agent's: per request, with the cache inside the input."""

from collections.abc import Callable
from typing import Literal

from runtime_agent.protocol.samples import RequestSample

type TokenScope = Literal["total", "per-request"]
type CacheScope = Literal["included", "separate"]

_TOKEN_FIELDS = (
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "est_input_tokens",
    "est_output_tokens",
    "cost",  # only a profile's samples have it
)


def has_separate_cache(sample: RequestSample) -> bool:
    """Return whether the cache counts of `sample` exceed its input, and so cannot be part of it."""
    return (
        sample.input_tokens is not None
        and sample.cached_tokens + sample.cache_write_tokens > sample.input_tokens
    )


class TokenNormalizer:
    """Normalizes the rows of one file.

    A scope of None is unknown. `detect_cache_scope` is called at most once, at the first row that needs it.
    """

    def __init__(
        self,
        token_scope: TokenScope | None,
        cache_scope: CacheScope | None,
        detect_cache_scope: Callable[[], CacheScope],
    ) -> None:
        self.notes: list[str] = []
        self._token_scope = token_scope
        self._cache_scope = cache_scope
        self._detect_cache_scope = detect_cache_scope

    def normalize_sample(self, sample: RequestSample) -> None:
        """Convert `sample` in place. Raises ValueError if its counts are ambiguous or contradictory."""
        if (sample.cached_tokens or sample.cache_write_tokens) and sample.input_tokens is not None:
            self._include_cache(sample, sample.input_tokens)
        if self._token_scope != "per-request" and sample.weight not in (0, 1):
            self._divide_totals(sample)
        # At routing time an agent has an estimate of the input tokens, but not the output token count.
        if sample.est_input_tokens is None:
            sample.est_input_tokens = sample.input_tokens

    def _include_cache(self, sample: RequestSample, input_tokens: float) -> None:
        if self._cache_scope is None:
            self._cache_scope = "separate" if has_separate_cache(sample) else self._detect_cache_scope()
            self.notes.append(
                "Cached tokens are added to the input in every row, because they exceed it in some."
                if self._cache_scope == "separate"
                else "Cached tokens are read as part of the input. If they are not, use --cache separate."
            )
        cache_tokens = sample.cached_tokens + sample.cache_write_tokens
        if self._cache_scope == "separate":
            sample.input_tokens = input_tokens + cache_tokens
        elif cache_tokens > input_tokens:
            raise ValueError(
                f"{cache_tokens:,.0f} cached tokens cannot be part of {input_tokens:,.0f} input tokens; "
                "use --cache separate"
            )

    def _divide_totals(self, sample: RequestSample) -> None:
        for field in _TOKEN_FIELDS:
            if not (count := getattr(sample, field, None)):
                continue
            if self._token_scope is None:
                raise ValueError(
                    f"is {field} ({count:,.10g}) the total of this row's {sample.weight:,g} requests, or the "
                    "count of each? Use --tokens total or --tokens per-request"
                )
            setattr(sample, field, count / sample.weight)
