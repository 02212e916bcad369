"""Normalizes and validates the names of users and tokens, in any script."""

import re
import unicodedata

# Combining marks that render as nothing, with which one name could imitate another.
_INVISIBLE_MARKS = re.compile(r"[\u034f\u17b4\u17b5\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def normalize_spelling(name: str) -> str:
    """Return `name` in NFC, stripped, with each run of whitespace replaced by one space."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def is_valid_name(name: str, punctuation: str, max_length: int) -> bool:
    """Return whether `name` starts with a letter, digit or _ and has at most `max_length` characters.

    Later characters may also be combining marks, spaces, or in `punctuation`.
    """
    if len(name) > max_length or not re.match(r"\w", name) or _INVISIBLE_MARKS.search(name):
        return False
    return all(
        character.isalnum() or character in f" _{punctuation}" or unicodedata.category(character)[0] == "M"
        for character in name
    )
