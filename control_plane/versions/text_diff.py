"""A side-by-side line diff of two texts, with unchanged regions omitted."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest
from typing import Literal, NamedTuple

from runtime_agent.rules.scorer import abbreviate_scorers

MAX_DIFF_ROWS = 1000
_CONTEXT_LINES = 3


class DiffLine(NamedTuple):
    """A line of text and its 1-based number."""

    number: int
    text: str


class DiffRow(NamedTuple):
    """A row of the diff. "gap" marks omitted unchanged lines, and "cut" marks truncation at MAX_DIFF_ROWS."""

    kind: Literal["same", "changed", "gap", "cut"]
    before: DiffLine | None = None
    after: DiffLine | None = None


def diff_side_by_side(before: str, after: str) -> list[DiffRow]:
    """Return up to MAX_DIFF_ROWS diff rows, followed by a "cut" row if there are more."""
    rows = list(
        islice(
            _iter_diff_rows(
                before.rstrip("\n").split("\n") if before else [], after.rstrip("\n").split("\n")
            ),
            MAX_DIFF_ROWS + 1,
        )
    )
    return [*rows[:MAX_DIFF_ROWS], DiffRow("cut")] if len(rows) > MAX_DIFF_ROWS else rows


def _iter_diff_rows(before: list[str], after: list[str]) -> Iterator[DiffRow]:
    for group_index, group in enumerate(
        SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT_LINES)
    ):
        if group_index:
            yield DiffRow("gap")
        for operation, old_start, old_end, new_start, new_end in group:
            old_lines = (
                DiffLine(index + 1, abbreviate_scorers(before[index])) for index in range(old_start, old_end)
            )
            new_lines = (
                DiffLine(index + 1, abbreviate_scorers(after[index])) for index in range(new_start, new_end)
            )
            for old_line, new_line in zip_longest(old_lines, new_lines):
                yield DiffRow("same" if operation == "equal" else "changed", old_line, new_line)
