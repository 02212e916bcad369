"""A small model that scores a prompt from 0 to 1, and its encoding as one line of a config."""

import base64
import re
import struct
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import batched, repeat
from math import sqrt, sumprod
from pathlib import Path
from zlib import crc32

import msgspec

from runtime_agent.rules.text_features import SHAPE_NAMES, TextFeatures, extract_text_features

PREFIX = "v1:"
SHIPPED_ID = "shipped"
SHIPPED_PATH = Path(__file__).with_name("shipped_scorer.txt")
KNOT_COUNT = 41
SCORE_DECIMALS = 4
_SHAPE_COUNT = len(SHAPE_NAMES)
_NUMBERS = struct.Struct(f"<{1 + KNOT_COUNT + 3 * _SHAPE_COUNT + (_SHAPE_COUNT + 1) ** 2}f")
_TERM = struct.Struct("<Ib")
_MAX_NUMBER = 1e30
_ENCODED_SCORER = re.compile(rf"({PREFIX}[0-9a-f]{{8}}):[\w=-]{{200,}}", re.ASCII)


class Scorer(msgspec.Struct, frozen=True):
    """A model whose raw value is linear in a prompt's terms and quadratic in its shapes.

    `knots` are the raw values that get evenly spaced scores from 0 to 1. Shapes are clipped to their bounds
    and centred, and `shape_matrix` is a quadratic form over 1 and those values.
    """

    term_scale: float
    term_weights: dict[int, int]  # by hash, in units of `term_scale`
    knots: Sequence[float]
    shape_lows: Sequence[float]
    shape_highs: Sequence[float]
    shape_means: Sequence[float]
    shape_matrix: Sequence[Sequence[float]]
    id: str = ""  # SHIPPED_ID, or the checksum of a trained scorer

    def __repr__(self) -> str:
        return f"Scorer(id={self.id!r})"

    def score_text(self, text: str) -> float:
        """Return the score of `text`. A higher one needs the slow gear more."""
        return self.scale_raw_value(self.compute_raw_value(extract_text_features(text)))

    def compute_raw_value(self, features: TextFeatures) -> float:
        """Return the model's output, before `knots` scale it."""
        get_weight = self.term_weights.get
        total = sum(filter(None, map(get_weight, features.terms))) / sqrt(len(features.terms) or 1)
        total += sum(filter(None, map(get_weight, features.edge_terms)))
        return total * self.term_scale + self.compute_shape_value(features.shapes)

    def compute_shape_value(self, shapes: Sequence[float]) -> float:
        """Return the part of the raw value that `shapes` give."""
        values = [1.0]
        for value, low, high, mean in zip(shapes, self.shape_lows, self.shape_highs, self.shape_means):  # noqa: B905
            values.append((low if value < low else high if value > high else value) - mean)
        return sumprod(values, map(sumprod, self.shape_matrix, repeat(values)))

    def scale_raw_value(self, raw_value: float) -> float:
        """Return the score of `raw_value`, by linear interpolation between `knots`."""
        index = bisect_right(self.knots, raw_value)
        if index in (0, KNOT_COUNT):
            return index / KNOT_COUNT
        below, above = self.knots[index - 1 : index + 1]
        return round((index - 1 + (raw_value - below) / (above - below)) / (KNOT_COUNT - 1), SCORE_DECIMALS)


def encode_scorer(scorer: Scorer) -> str:
    """Return `scorer` as one line. Its terms are hashes, so it holds no text."""
    rows = (scorer.knots, scorer.shape_lows, scorer.shape_highs, scorer.shape_means, *scorer.shape_matrix)
    content = _NUMBERS.pack(scorer.term_scale, *(number for row in rows for number in row))
    content += b"".join(_TERM.pack(*term) for term in sorted(scorer.term_weights.items()))
    return f"{PREFIX}{crc32(content):08x}:{base64.urlsafe_b64encode(content).decode()}"


def abbreviate_scorers(text: str, marker: str = "…") -> str:
    """Return `text` with each encoded scorer cut to its prefix and id and `marker`, for display."""
    return _ENCODED_SCORER.sub(lambda match: match[1] + marker, text)


@lru_cache(maxsize=32)  # validation and compilation of each arm decode the same lines
def decode_scorer(line: str) -> Scorer:
    """Return the scorer that `encode_scorer` wrote. Raises `ValueError` if `line` is damaged."""
    checksum, _, payload = line.removeprefix(PREFIX).partition(":")
    content = base64.urlsafe_b64decode(payload)
    if not line.startswith(PREFIX) or checksum != f"{crc32(content):08x}":
        raise ValueError("the scorer's checksum does not match its content")
    try:
        numbers = _NUMBERS.unpack_from(content)
        term_weights = dict(_TERM.iter_unpack(content[_NUMBERS.size :]))
    except struct.error as error:
        raise ValueError(f"the scorer has the wrong size: {error}") from None
    matrix_start = 1 + KNOT_COUNT + 3 * _SHAPE_COUNT
    knots = numbers[1 : 1 + KNOT_COUNT]
    if not all(abs(number) < _MAX_NUMBER for number in numbers) or list(knots) != sorted(knots):
        raise ValueError("the scorer has a number that is out of range or out of order")
    lows, highs, means = batched(numbers[1 + KNOT_COUNT : matrix_start], _SHAPE_COUNT, strict=True)
    matrix = tuple(batched(numbers[matrix_start:], _SHAPE_COUNT + 1, strict=True))
    return Scorer(numbers[0], term_weights, knots, lows, highs, means, matrix, checksum)


@cache
def load_shipped_scorer() -> Scorer:
    """Return the scorer of routes that have none of their own. The first call reads a file."""
    return msgspec.structs.replace(decode_scorer(SHIPPED_PATH.read_text("ascii").strip()), id=SHIPPED_ID)
