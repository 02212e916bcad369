"""Fits a `Scorer` to prompts and their targets."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from runtime_agent.rules.scorer import KNOT_COUNT, Scorer
from runtime_agent.rules.text_features import TextFeatures

type Vector = NDArray[np.float64]

_MAX_TERM_WEIGHT = 127
_CLIPPED_SHARE = 0.01


@dataclass(frozen=True)
class FitSettings:
    """A fit's hyperparameters. Each `_scale` is a group of features' size, relative to that of the terms.

    A term is left out unless `min_prompt_count` prompts have it, so that a scorer reveals no rare word.
    """

    penalty: float = 60
    min_prompt_count: int = 5
    max_prompt_share: float = 0.2
    max_term_count: int = 4096
    edge_scale: float = 0.3
    shape_scale: float = 0.6
    interaction_scale: float = 0.6
    is_classifier: bool = False


@dataclass(frozen=True)
class FeatureTable:
    """The features of distinct prompts, a row for each. The matrices have a column for each of `hashes`."""

    hashes: NDArray[np.uint32]
    terms: sparse.csr_array  # each row is scaled as `Scorer.compute_raw_value` scales it
    edge_terms: sparse.csr_array
    shapes: Vector

    def select_rows(self, rows: NDArray[np.bool_]) -> FeatureTable:
        """Return the table of the rows where `rows` is true."""
        return FeatureTable(self.hashes, self.terms[rows], self.edge_terms[rows], self.shapes[rows])


def build_feature_table(features: Iterable[TextFeatures]) -> FeatureTable:
    """Return `features` as sparse matrices. They are read once, since their sets take much more memory."""
    terms, sizes, shapes = array("I"), [], []
    for row in features:
        terms.fromlist([*row.terms, *row.edge_terms])
        sizes += [len(row.terms), len(row.edge_terms)]
        shapes.append(row.shapes)
    hashes, columns = np.unique(np.asarray(terms, np.uint32), return_inverse=True)
    scales = np.maximum(sizes, 1) ** -0.5
    scales[1::2] = 1
    matrix = sparse.csr_array(
        (np.repeat(scales, sizes), columns.astype(np.int32), np.cumsum([0, *sizes], dtype=np.int32)),
        shape=(len(sizes), len(hashes)),
    )
    return FeatureTable(hashes, matrix[::2], matrix[1::2], np.array(shapes))


def fit_scorer(table: FeatureTable, targets: Vector, weights: Vector, settings: FitSettings) -> Scorer:
    """Return a quantized scorer whose raw value predicts `targets`. The caller sets its `knots`."""
    term_matrix, columns, term_scales = _build_term_matrix(table, settings)
    lows, highs = np.quantile(table.shapes, [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE], axis=0)
    shapes = table.shapes.clip(lows, highs)
    means, deviations = shapes.mean(axis=0), shapes.std(axis=0)
    inverse_deviations = np.divide(1, deviations, out=np.zeros_like(means), where=deviations > 1e-6)
    # The upper triangle of the quadratic form, less the constant, with the scale of each product.
    left, right = (indexes[1:] for indexes in np.triu_indices(len(means) + 1))
    factors = np.concatenate([[1], inverse_deviations])
    shape_scales = factors[left] * factors[right]
    shape_scales *= np.where(
        left == 0, settings.shape_scale / np.sqrt(len(means)), settings.interaction_scale / len(means)
    )
    values = np.column_stack([np.ones(len(shapes)), shapes - means])
    shape_matrix = sparse.csr_array(values[:, left] * values[:, right] * shape_scales)

    model = (
        LogisticRegression(alpha=settings.penalty, max_iter=2000)
        if settings.is_classifier
        else Ridge(alpha=settings.penalty, solver="sparse_cg")
    )
    model.fit(sparse.hstack([term_matrix, shape_matrix], format="csr"), targets, sample_weight=weights)
    coefficients = np.ravel(model.coef_)
    form = np.zeros((len(factors), len(factors)))
    form[0, 0], form[left, right] = np.ravel(model.intercept_)[0], coefficients[len(columns) :] * shape_scales
    term_weights = coefficients[: len(columns)] * term_scales
    unit = float(np.abs(term_weights).max(initial=0)) / _MAX_TERM_WEIGHT or 1.0
    quantized = zip(table.hashes[columns].tolist(), np.rint(term_weights / unit).tolist(), strict=True)
    return Scorer(
        term_scale=unit,
        term_weights={term: int(weight) for term, weight in quantized if weight},
        knots=[0.0] * KNOT_COUNT,
        shape_lows=lows.tolist(),
        shape_highs=highs.tolist(),
        shape_means=means.tolist(),
        shape_matrix=form.tolist(),
    )


def _build_term_matrix(
    table: FeatureTable, settings: FitSettings
) -> tuple[sparse.csr_array, NDArray[np.intp], Vector]:
    """Return the scaled columns of the terms that are kept, their indexes, and their scales."""
    row_count, matrix = len(table.shapes), table.terms + table.edge_terms
    counts = np.bincount(matrix.indices, minlength=len(table.hashes))
    is_kept = (counts >= settings.min_prompt_count) & (counts <= settings.max_prompt_share * row_count)
    columns = np.flatnonzero(is_kept)
    columns = columns[np.argsort(-counts[columns], kind="stable")[: settings.max_term_count]]
    idf = np.log(row_count / counts[columns]) + 1
    scales = np.zeros(len(columns))
    for group, scale in ((table.terms[:, columns], 1), (table.edge_terms[:, columns], settings.edge_scale)):
        squares = group.power(2).sum(axis=0) * idf**2
        scales = np.where(squares > 0, idf * scale / (np.sqrt(squares.sum() / row_count) or 1), scales)
    return sparse.csr_array(matrix[:, columns] * scales), columns, scales
