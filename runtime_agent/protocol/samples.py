"""The request data that replay uses: sampled requests and decision log lines."""

from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from typing import Annotated, Any

import msgspec

from runtime_agent.errors import RequestRefused
from runtime_agent.routing import Decision, Features
from runtime_agent.routing.buckets import compute_bucket
from runtime_agent.routing.gears import fill_text_signals, score_request
from runtime_agent.rules.ruleset import BUCKET_COUNT
from runtime_agent.rules.scorer import SHIPPED_ID, Scorer, load_shipped_scorer

LOG_FORMAT = 1

_Amount = Annotated[float, msgspec.Meta(ge=0, le=10**12)]
_TextScores = Annotated[
    dict[Annotated[str, msgspec.Meta(max_length=16)], Annotated[float, msgspec.Meta(ge=0, le=1)]],
    msgspec.Meta(max_length=4),
]


class RequestSample(Features, forbid_unknown_fields=False):
    """A request's features and provider-reported token counts.

    `weight` is the number of requests that the sample represents. Routes match only on the `est_` token
    counts; the provider-reported counts determine only the cost.
    """

    input_tokens: _Amount | None = None
    cached_tokens: _Amount = 0  # included in input_tokens
    output_tokens: _Amount | None = None
    weight: _Amount = 1
    cache_write_tokens: _Amount = 0  # included in input_tokens
    text_scores: _TextScores | None = None  # by scorer id; empty if it had no text, and None if unknown

    def is_score_unknown(self, scorer: Scorer) -> bool:
        """Whether `scorer` may have read this request's text, and its score is not recorded."""
        return self.text_scores is None or bool(self.text_scores and scorer.id not in self.text_scores)

    def get_recorded_score(self, scorer: Scorer) -> float | None:
        """Return the recorded score. An unknown score of a trained scorer is drawn at random, repeatably.

        Such a score is a percentile, so the draw sends the share slow that the training prompts did.
        """
        if scorer.id != SHIPPED_ID and self.is_score_unknown(scorer):
            return (
                compute_bucket("score", f"{self.key}/{self.est_input_tokens}/{self.output_tokens}")
                / BUCKET_COUNT
            )
        return (self.text_scores or {}).get(scorer.id)


class LoggedCall(RequestSample, kw_only=True):
    """A decision log line. `gear` is the requested gear, and `chosen_gear` is the selected one."""

    format: int
    time: float
    id: str | None = None
    version: int
    canary: bool
    rule: str
    first_choice: str
    model: str | None
    outcome: str = "answered"
    chosen_gear: str | None = None
    score: float | None = None
    attempts: int = 1
    faults: tuple[str, ...] = ()
    latency_ms: float | None = None
    cost: float | None = None
    degraded: bool = False


def build_sample(
    decision: Decision,
    input_tokens: float | None = None,
    output_tokens: float | None = None,
    cached_tokens: float = 0,
    cache_write_tokens: float = 0,
    *,
    request: Mapping[str, Any] | None = None,
) -> RequestSample:
    """Build a sample for `decision`, with a pseudonymized key.

    If `request` is given, the sample includes the text signals and the shipped scorer's score, so that replay
    can evaluate a draft that adds gears to the route.
    """
    sample = RequestSample(*msgspec.structs.astuple(decision.features))
    sample.input_tokens, sample.cached_tokens = input_tokens, cached_tokens
    sample.output_tokens, sample.cache_write_tokens = output_tokens, cache_write_tokens
    sample.key, sample.task_id = _pseudonymize_key(decision), None
    scorer, score = decision.scorer, decision.score
    if scorer and score is not None and sample.complexity is None:
        sample.text_scores = {scorer.id: score} if decision.is_text_scored else {}
    if request is not None:
        with suppress(RequestRefused):  # routing did not read the text, so malformed text is not an error
            fill_text_signals(sample, request)
            scores = sample.text_scores or {}
            if (
                SHIPPED_ID not in scores
                and (score := score_request(load_shipped_scorer(), request)) is not None
            ):
                scores[SHIPPED_ID] = score
            sample.text_scores = scores
    return sample


def _pseudonymize_key(decision: Decision) -> str:
    """Return a pseudonym that 1 in 10,000 keys share, and that selects the same model in a split."""
    group = compute_bucket("sample", decision.features.sticky_key)
    split = decision.route.split
    if split is None or decision.irreversible:
        return str(group)
    # A model with share p needs 1/p iterations and is selected with probability p, so the expected iteration
    # count is the number of models.
    pseudonyms = (f"{group}.{attempt}" for attempt in count())
    model_index = split.models.index(decision.first_choice)
    return next(
        pseudonym
        for pseudonym in pseudonyms
        if bisect_right(split.edges, compute_bucket(split.salt, pseudonym)) == model_index
    )
