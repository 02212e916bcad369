"""Maps the requests of one conversation to one hash, in every process, at a cost that is constant."""

from typing import Any
from zlib import crc32

from runtime_agent.formats.base import Request

HASH_MASK = 0xFFFFFFFF
GOLDEN_RATIO_STEP = 0x9E3779B1  # 2**32 divided by the golden ratio
_SAMPLE_LENGTH = 256
_MAX_SCANNED_MESSAGES = 16
_INSTRUCTION_ROLES = ("system", "developer")
_MIN_CACHED_TOKENS = 1024  # vendors cache no shorter prompt
_MAX_REPEATS = 1
_MAX_CONVERSATIONS = 4096


class AffinityHasher:
    """Hashes `prompt_cache_key`, or else the caller's key, or else the conversation's first message.

    The task id is not used: it defaults to the trace id, which can change on each turn.
    """

    def __init__(self) -> None:
        # By hash: the last request's message count, and how many times in a row that has been repeated.
        self._conversations: dict[int, tuple[int, int]] = {}

    def compute_affinity(self, request: Request, key: str | None) -> tuple[int | None, bool]:
        """Return a 32-bit hash, or None for no affinity, and whether it outweighs a moderate load."""
        if request.format.kind != "chat":
            return None, False
        if text := request.body.get("prompt_cache_key") or key:
            return _hash_text(str(text)), True
        messages = request.get_routing_view().get("messages") or ()
        for index, message in enumerate(messages):
            if index >= _MAX_SCANNED_MESSAGES:
                break
            if message.get("role") not in _INSTRUCTION_ROLES:
                content, message_count = message.get("content"), len(messages)
                point = _hash_text(content if isinstance(content, str) else _sample_parts(content))
                if self._count_repeats(point, message_count) > _MAX_REPEATS:
                    break
                return point, message_count > index + 1 or request.input_tokens >= _MIN_CACHED_TOKENS
        return None, False

    def _count_repeats(self, point: int, message_count: int) -> int:
        """A conversation grows. Requests of constant length only share a prefix, as with few-shot prompts."""
        conversations = self._conversations
        previous_count, repeat_count = conversations.get(point, (0, 0))
        repeat_count = repeat_count + 1 if previous_count == message_count else 0
        if len(conversations) >= _MAX_CONVERSATIONS:
            conversations.clear()
        conversations[point] = message_count, repeat_count
        return repeat_count


def _sample_parts(content: Any) -> str:
    """Return text that has the same hash for a list of one text part as for that text alone."""
    if not (content and isinstance(content, list)):
        return ""
    parts = (content[0], content[-1]) if len(content) > 1 else content
    texts = (part.get("text") for part in parts if isinstance(part, dict))
    return "".join([_sample_text(text) for text in texts if isinstance(text, str)])


def _sample_text(text: str) -> str:
    """Return `text` if it is short, and otherwise its start, middle and end. It is idempotent."""
    if len(text) <= 3 * _SAMPLE_LENGTH:
        return text
    middle = len(text) // 2
    return text[:_SAMPLE_LENGTH] + text[middle : middle + _SAMPLE_LENGTH] + text[-_SAMPLE_LENGTH:]


def _hash_text(text: str) -> int:
    # CRC-32 is linear, so the multiplication keeps similar keys from forming a pattern.
    return crc32(_sample_text(text).encode(errors="replace")) * GOLDEN_RATIO_STEP & HASH_MASK
