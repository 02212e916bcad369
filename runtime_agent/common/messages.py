"""User-facing text that the console can translate."""

from collections.abc import Iterable
from functools import reduce
from typing import Self


class Message(str):
    """An English string that retains its `template` and `values` for translation. Values may be nested."""

    template: str
    values: dict[str, object]

    def __new__(cls, template: str, /, **values: object) -> Self:
        """Format `template` with `values`, using %-style named placeholders."""
        message = super().__new__(cls, template % values)
        message.template, message.values = template, values
        return message

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def join_with_or(choices: Iterable[str]) -> str:
    """Join `choices` with a translatable "or". For short lists only: each item adds a nesting level."""
    return reduce(lambda left, right: Message("%(one)s or %(other)s", one=left, other=right), choices)


def join_with_and(parts: Iterable[str]) -> str:
    """Join `parts` with a translatable "and". For short lists only: each item adds a nesting level."""
    return reduce(lambda left, right: Message("%(one)s and %(other)s", one=left, other=right), parts)
