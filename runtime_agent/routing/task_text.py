"""Finds the text that states a person's task, among the turns of a conversation or an agent loop."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from runtime_agent.rules.text_features import MAX_COUNTED_LENGTH

_MAX_FOLLOW_UP_LENGTH = 120
_MAX_BARE_FOLLOW_UP_LENGTH = 24  # one this short, such as "please continue", adds nothing to the task
_MAX_SCANNED_MESSAGES = 2000
_MAX_FOLLOW_UPS = 20
# Agent frameworks send these in the user's role. A block may be followed by what the person wrote.
_CONTEXT_TAG = re.compile(
    r"\s*+<(system[-_]reminder|environment_(?:context|details)|user_instructions|function_results?"
    r"|tool[-_](?:response|result|output)s?|observation)[ >]"
)
_TOOL_OUTPUT = re.compile(
    r"\s*+(?:(?:observation|tool (?:result|output|response))\s?:|\[[^]\n]{1,200}\] result:"
    r'|\{"type":"document")',
    re.IGNORECASE,
)
# A short turn that refers to the task before it. Thanks and new questions do not match.
_FOLLOW_UP = re.compile(
    r"\W*+(?:(?:ok(?:ay)?|yes|yeah|yep|sure|no|nope|hmm+|please|and|but|now|great|good|thanks"
    r"|(?:can|could) you)\b\W*+)*"
    r"(?:(?:continue|go (?:on|ahead)|keep going|carry on|proceed|resume|retry|try (?:again|another)"
    r"|(?:do|fix|finish|redo) (?:it|that|this|the (?:same|rest))|next step|are you sure|elaborate|still"
    r"|(?:that|it|this)(?: is|['’]s)? (?:still|wrong|incorrect|not right|fail(?:s|ed)|crashe[sd]"
    r"|d(?:id|oes)(?: not|n['’]?t) (?:work|compile|pass))|same error)\b"
    r"|(?:y|ok(?:ay)?|yes|yeah|yep|sure|please|next|more|why(?: not)?)\W*$)"
    r"|(?:[好是]的?|嗯|那|请|\W)*"
    r"(?:继续|接着|往下|下一步|再试|重试|还是不|还是报|不对|你确定|然后呢|(?:[好是]的?|可以|行|为什么)\W*$)",
    re.IGNORECASE,
)


def get_task_text(request: Mapping[str, Any]) -> str:
    """Return what a person last asked for in a chat request, or "" if it has no such text.

    System prompts, tool results and the assistant's turns are left out. A follow-up such as "continue" stands
    for the task before it. Each long part loses its middle, which no scorer reads.
    """
    follow_ups: list[str] = []
    for message in reversed(request["messages"][-_MAX_SCANNED_MESSAGES:]):
        if message.get("role") != "user" or not (text := "\n".join(_iter_written_parts(message))):
            continue
        if len(text) > _MAX_FOLLOW_UP_LENGTH or not _FOLLOW_UP.match(text):
            if follow_ups and len(follow_ups[0]) > _MAX_BARE_FOLLOW_UP_LENGTH:
                return f"{text} {follow_ups[0]}"
            return text
        follow_ups.append(text)
        if len(follow_ups) == _MAX_FOLLOW_UPS:
            break
    return follow_ups[0] if follow_ups else ""


def _iter_written_parts(message: Mapping[str, Any]) -> Iterator[str]:
    content = message.get("content") or ()
    for text in (content,) if isinstance(content, str) else (part.get("text") or "" for part in content):
        start = 0
        while (tag := _CONTEXT_TAG.match(text, start)) and (end := text.find(f"</{tag[1]}>", start)) >= 0:
            start = end + len(tag[1]) + len("</>")
        if not _TOOL_OUTPUT.match(text, start):
            if len(text) - start > 2 * MAX_COUNTED_LENGTH:
                text, start = text[start : start + MAX_COUNTED_LENGTH] + text[-MAX_COUNTED_LENGTH:], 0
            if text := text[start:].strip():
                yield text
