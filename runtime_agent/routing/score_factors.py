"""The words and shapes of a prompt that weigh most in its score."""

from collections import defaultdict
from dataclasses import dataclass
from math import sqrt
from typing import Literal

from runtime_agent.rules.scorer import Scorer
from runtime_agent.rules.text_features import EDITING_SHAPE, SHAPE_NAMES, extract_text_features, label_terms

_MAX_FACTORS = 8

type FactorKind = Literal["words", "high", "low", "present"]


@dataclass(frozen=True)
class ScoreFactor:
    """Words of the prompt, or a shape that is present, or high or low beside the training prompts.

    `weight` is its share of all that moved the score: positive towards slow, and negative towards fast.
    """

    kind: FactorKind
    name: str
    weight: float


def find_score_factors(scorer: Scorer, text: str) -> tuple[ScoreFactor, ...]:
    """Return the heaviest factors first. They quote `text`, so they must not be stored or reported."""
    features, labels = extract_text_features(text), label_terms(text)
    effects = defaultdict[tuple[FactorKind, str], float](float)
    for terms, divisor in ((features.terms, sqrt(len(features.terms) or 1)), (features.edge_terms, 1)):
        for term in terms & scorer.term_weights.keys():
            effects["words", labels[term]] += scorer.term_weights[term] * scorer.term_scale / divisor
    shapes = features.shapes
    shape_value = scorer.compute_shape_value(shapes)
    for index, (name, mean) in enumerate(zip(SHAPE_NAMES, scorer.shape_means, strict=True)):
        if name is EDITING_SHAPE and not shapes[index]:
            continue
        value_at_mean = scorer.compute_shape_value((*shapes[:index], mean, *shapes[index + 1 :]))
        kind: FactorKind = "high" if shapes[index] > mean else "low"
        effects["present" if name is EDITING_SHAPE else kind, name] = shape_value - value_at_mean
    total = sum(map(abs, effects.values())) or 1
    factors = (ScoreFactor(*key, round(effect / total, 3)) for key, effect in sorted(effects.items()))
    heaviest = sorted(factors, key=lambda factor: -abs(factor.weight))[:_MAX_FACTORS]
    return tuple(factor for factor in heaviest if factor.weight)
