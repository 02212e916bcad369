"""Detects common typing and pasting errors that a parser reports unclearly or on the wrong line.

Use these functions only on text that has already been rejected. Messages never quote the text, because it may
contain a secret.
"""

import re
from collections.abc import Container
from dataclasses import replace

from runtime_agent.common.messages import Message
from runtime_agent.errors import Problem

FENCE_MESSAGE = Message("this line is a Markdown fence; remove the fences around the text")
_SPECIAL_SPACE_MESSAGE = Message(
    "found a no-break space or another special space where an ASCII space is required"
)
_COMMENT_MESSAGE = Message("JSON has no comments; remove this one")
_MESSAGES = {
    "fence": FENCE_MESSAGE,
    "space": _SPECIAL_SPACE_MESSAGE,
    "comment": _COMMENT_MESSAGE,
    "hash": _COMMENT_MESSAGE,
    "number": Message("JSON has no NaN or Infinity; write a number or null"),
    "comma": Message("JSON has no trailing commas; remove this one"),
    "variable": Message("inside { } or [ ], a value that contains ${NAME} must be in quotes"),
    "quote": Message("JSON puts text in straight double quotes"),
}

_SPECIAL_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"
_FENCE = "^(?P<fence>```|~~~)"
# The unnamed alternatives skip strings, comments and block scalars, where any character is valid.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_PATTERN = re.compile(
    rf"{_STRING}|{_FENCE}|(?P<space>{_SPECIAL_SPACE})|(?P<comment>(?<!\w:)//|/\*)|(?P<hash>#.*)"
    r"|(?P<number>NaN|Infinity)|(?P<comma>,(?=\s*+[\]}]))|(?P<quote>'[^'\n]*+'?|[“”])",
    re.MULTILINE,
)
_YAML_PATTERN = re.compile(
    r"^(?P<indent>[ ]*+)[^\n:]*+: ++[|>].*+(?:\n++(?P=indent) .*+)*+"
    rf"|{_STRING}|'[^'\n]*+'?|(?<!\S)#.*|{_FENCE}"
    r"|(?<!\$)[{\[,][^\n\"'#{}\[\],$]*+(?P<variable>\$\{)"
    rf"|(?:^[ -]*+|[{{,] *+)(?:[\w./-]++(?:: *+|(?={_SPECIAL_SPACE}:)))?(?P<space>{_SPECIAL_SPACE})",
    re.MULTILINE,
)
_SPECIAL_SPACE_IN_KEY = re.compile(f"^{_SPECIAL_SPACE}|{_SPECIAL_SPACE}$|:{_SPECIAL_SPACE}")
_SPECIAL_SPACE_AFTER_COLON = re.compile(f":{_SPECIAL_SPACE}")


def is_fence(line: str) -> bool:
    """Return whether `line` starts with a Markdown code fence."""
    return re.match(_FENCE, line) is not None


def find_json_hint(text: str) -> Problem | None:
    """Return the first recognized error in one line of JSON Lines, or None."""
    if text.rstrip().endswith("},") and text.count("{") == text.count("}"):
        return Problem(_MESSAGES["comma"])
    return _find_first_hint(_JSON_PATTERN, text, _MESSAGES)


def find_lenient_json_hint(text: str) -> Problem | None:
    """Return the first recognized error in JSON that may be parsed as YAML, or None.

    YAML permits trailing commas, single quotes and `#` comments, so those are not reported.
    """
    return _find_first_hint(_JSON_PATTERN, text, ("fence", "space", "comment"))


def find_yaml_hint(text: str) -> Problem | None:
    """Return the first recognized error in YAML `text`, or None."""
    return _find_first_hint(_YAML_PATTERN, text, _MESSAGES)


def add_whitespace_hint(problem: Problem) -> Problem:
    """Append a hint to `problem` if its key or value contains a non-ASCII space.

    YAML parses such a space as part of the key or value, so validation fails for no visible reason.
    """
    if any(
        _SPECIAL_SPACE_IN_KEY.search(str(key)) for key in problem.path[-1:]
    ) or _SPECIAL_SPACE_AFTER_COLON.search(problem.message):
        message = Message("%(message)s (%(cause)s)", message=problem.message, cause=_SPECIAL_SPACE_MESSAGE)
        return replace(problem, message=message)
    return problem


def _find_first_hint(pattern: re.Pattern[str], text: str, kinds: Container[str]) -> Problem | None:
    for match in pattern.finditer(text):
        if (kind := match.lastgroup) and kind in kinds:
            offset = match.start(kind)
            return Problem(
                _MESSAGES[kind], (), text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
            )
    return None
