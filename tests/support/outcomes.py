"""Outcomes in which the fast model fails on one subject, and a scorer that is trained on them."""

import random
from functools import cache

from control_plane.training.outcomes import Outcome
from control_plane.training.trainer import train_scorer

WEAK_SUBJECTS = ("refund", "chargeback")
SUBJECTS = (*WEAK_SUBJECTS, "parcel", "invoice", "voucher", "password", "address", "receipt")
FILLERS = [
    "please",
    "today",
    "again",
    "urgent",
    "from",
    "last",
    "week",
    "order",
    "account",
    "shop",
    "about",
    "still",
]


def build_rows(count, seed=0):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        subject = rng.choice(SUBJECTS)
        prompt = " ".join(["my", subject, *rng.choices(FILLERS, k=rng.randint(4, 12))])
        fast_rate = 0.2 if subject in WEAK_SUBJECTS else 0.92
        rows.append(
            {"prompt": prompt, "fast": int(rng.random() < fast_rate), "slow": int(rng.random() < 0.95)}
        )
    return rows


@cache
def train_scorer_line(seed=0):
    outcomes = [Outcome(*row.values(), None, None) for row in build_rows(300, seed)]
    return train_scorer(outcomes).scorer_line
