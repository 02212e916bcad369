"""Computes a request's difficulty signals, and selects the fast or the slow gear."""

import re
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from string import ascii_lowercase, digits
from typing import Any

from runtime_agent.common.shared_table import SharedTable
from runtime_agent.errors import RequestRefused
from runtime_agent.formats.tokens import get_last_user_text
from runtime_agent.routing.features import MALFORMED_REQUEST_ERRORS, MALFORMED_REQUEST_MESSAGE, Features
from runtime_agent.routing.task_text import get_task_text
from runtime_agent.rules.gear_settings import Gear, GearSettings, GearSignals
from runtime_agent.rules.scorer import Scorer

DEFAULT_COMPLEXITY = 0.5
_EXCERPT_LENGTH = 500
_SATURATION_KEYWORD_COUNT = 2
# Any other UTF-8 byte is a word boundary, so an English word also ends where Chinese text begins.
_WORD_BYTES = (ascii_lowercase + digits + "_").encode()
_NON_WORD_TO_SPACE = bytes(byte if byte in _WORD_BYTES else ord(" ") for byte in range(256))


class _KeywordSet:
    """Keywords for one signal. Single words use a set lookup, which is much faster than one regex."""

    def __init__(self, english: str, chinese: str) -> None:
        keywords = english.split(", ")
        self.words = frozenset(keyword.encode() for keyword in keywords if keyword.isalpha())
        self._phrases = [
            (keyword, re.compile(rf"\b{keyword}\b", re.ASCII))
            for keyword in keywords
            if not keyword.isalpha()
        ]
        self._chinese_pattern = re.compile(chinese)

    def compute_signal(self, text: str, words: frozenset[bytes]) -> float:
        """Return a signal from 0 to 1 for the distinct keywords in `text`, which is split into `words`."""
        match_count = len(self.words & words)
        for phrase, pattern in self._phrases:
            if phrase in text and pattern.search(text):
                match_count += 1
        if not text.isascii():
            match_count += len(set(self._chinese_pattern.findall(text)))
        return min(1.0, match_count / _SATURATION_KEYWORD_COUNT)


_REASONING_KEYWORDS = _KeywordSet(
    "why, prove, derive, analyse, analyze, compare, debug, diagnose, calculate, evaluate, plan, "
    "step by step, tradeoff, tradeoffs, trade-off, trade-offs, root cause",
    "为什么|为何|证明|推导|推理|分析|比较|对比|调试|排查|计算|评估|规划|逐步|权衡|根因",
)
_OPEN_ENDED_KEYWORDS = _KeywordSet(
    "brainstorm, design, imagine, invent, write, draft, suggest, idea, ideas, story, what if",
    "头脑风暴|设计|想象|构思|创作|写一|起草|建议|创意|故事|假如",
)
_ALL_KEYWORDS = _REASONING_KEYWORDS.words | _OPEN_ENDED_KEYWORDS.words


def score_request(scorer: Scorer, request: Mapping[str, Any]) -> float | None:
    """Return the score of the task in `request`, or None if it has no text. Raises `RequestRefused`."""
    try:
        text = get_task_text(request)
    except MALFORMED_REQUEST_ERRORS:
        raise RequestRefused(MALFORMED_REQUEST_MESSAGE) from None
    return scorer.score_text(text) if text else None


def compute_signals(gears: GearSettings, features: Features) -> GearSignals:
    """Normalize `features` to signals from 0 to 1, using the scales in `gears`."""
    complexity = features.complexity
    if complexity is None:
        complexity = gears.complexity.get(features.intent or "", DEFAULT_COMPLEXITY)
    return GearSignals(
        complexity,
        min(1.0, (features.tools_count or 0) / gears.full_tools),
        min(1.0, (features.est_input_tokens or 0) / gears.full_length),
        features.reasoning or 0.0,
        features.open_ended or 0.0,
    )


def fill_text_signals(features: Features, request: Mapping[str, Any]) -> None:
    """Set `features.reasoning` and `features.open_ended` from keywords, where they are None.

    Only the start and end of the last user message are scanned. Raises `RequestRefused` if `request` is
    malformed.
    """
    if features.reasoning is not None and features.open_ended is not None:
        return
    try:
        text = get_last_user_text(request)
    except MALFORMED_REQUEST_ERRORS:
        raise RequestRefused(MALFORMED_REQUEST_MESSAGE) from None
    if len(text) > 2 * _EXCERPT_LENGTH:
        text = f"{text[:_EXCERPT_LENGTH]}\n{text[-_EXCERPT_LENGTH:]}"
    text = text.lower()
    words = _ALL_KEYWORDS.intersection(text.encode(errors="replace").translate(_NON_WORD_TO_SPACE).split())
    if features.reasoning is None:
        features.reasoning = _REASONING_KEYWORDS.compute_signal(text, words)
    if features.open_ended is None:
        features.open_ended = _OPEN_ENDED_KEYWORDS.compute_signal(text, words)


class GearStateCache:
    """An LRU cache of each key's current gear. Lock-free, and therefore fork-safe.

    For a request with a key, an entry in `shared_table` takes precedence, so that processes agree.
    """

    def __init__(
        self,
        capacity: int = 50_000,
        clock: Callable[[], float] = time.monotonic,
        shared_table: SharedTable | None = None,
    ) -> None:
        self._shared_table = shared_table
        self._capacity = capacity
        self._clock = clock
        self._states: OrderedDict[int, tuple[Gear, float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._states)

    def select_gear(
        self, gears: GearSettings, score: float, rule: str, features: Features, canary: bool
    ) -> Gear:
        """Select and store the gear for `score`, with hysteresis between `gears.low` and `gears.high`.

        After a key changes to the slow gear, it stays there for at least `gears.hold_s` seconds.
        """
        has_key = features.key is not None
        # Store a hash, so that memory use is independent of key length. State for requests without a key is
        # per arm; otherwise canary traffic could change the stable arm's gear.
        state_key = hash((rule, features.key) if has_key else (rule, features.intent, canary))
        table, shared_entry = self._shared_table if has_key else None, None
        if table:
            shared_entry = table.get_entry(shared_key := f"{rule}\0{features.key}")
        now = self._clock()
        previous_gear, hold_until = self._states.get(state_key, (None, now))
        if shared_entry:
            # Bound the hold, in case the file is damaged.
            previous_gear = "slow" if shared_entry[0] else "fast"
            hold_until = min(now + gears.hold_s, shared_entry[1])
        gear: Gear
        if previous_gear is None:
            gear = gears.get_nearest_gear(score)
        elif score >= gears.high:
            gear = "slow"
        elif score <= gears.low and now >= hold_until:
            gear = "fast"
        else:
            gear = previous_gear
        if has_key and gear == "slow" and previous_gear != "slow":
            hold_until = now + gears.hold_s
        if table and shared_entry != (gear == "slow", hold_until):
            table.set_entry(shared_key, gear == "slow", hold_until)
        self._states[state_key] = (gear, hold_until)
        try:
            self._states.move_to_end(state_key)
            if len(self._states) > self._capacity:
                self._states.popitem(last=False)
        except KeyError:
            pass  # another thread evicted state_key
        return gear
