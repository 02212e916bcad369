"""The features that a scorer reads from a prompt. Stored scorers depend on each detail of them.

A change here needs a new `scorer.PREFIX`, and a new shipped scorer.
"""

import re
from itertools import repeat
from math import log2, sqrt
from zlib import crc32

import msgspec

from runtime_agent.common.messages import Message

EDITING_SHAPE = Message("a pasted text to translate, copy or edit")
SHAPE_NAMES = (
    Message("length"),
    Message("length of the first line"),
    Message("number of lines"),
    Message("digits"),
    Message("digits after the first line"),
    Message("symbols"),
    Message("commas"),
    Message("number of sentences"),
    Message("word length"),
    Message("repetition"),
    Message("repetition after the first line"),
    EDITING_SHAPE,
)
MAX_COUNTED_LENGTH = 4000
_HEAD_BYTES, _TAIL_BYTES = 300, 260
_HEAD_TOKENS, _TAIL_TOKENS = 44, 36
_TYPICAL_TOKEN_BYTES = 5  # affects only the speed
_OPENING_TOKENS, _CLOSING_TOKENS = 12, 12
_MIN_PASTED_BYTES, _MAX_INSTRUCTION_BYTES = 150, 160
_EDITING_SEED = 2
_MAX_LABEL_LENGTH = 30
# The first six letters of a word, a number, one character of a script with no spaces, or a symbol. The rest
# of the word is skipped by a branch, which `re` runs faster than an optional group.
_TOKEN = re.compile(
    rb" *+([a-z\xc2-\xdf][a-z\x80-\xdf]{0,5}+|0++|[\xe0-\xf4][\x80-\xbf]++|[!-~])(?: |(?<=[a-z])[a-z]*+|)"
)
_NORMALIZE = bytes.maketrans(b"123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"000000000abcdefghijklmnopqrstuvwxyz")
_SYMBOLS = b"=+*/^<>$\\%{}[]_"
_find_instruction_end = re.compile("\n|:|：".encode()).search
_find_sentence_end = re.compile(r"\. |\? |。".encode()).search


def _split_words(words: str) -> list[str]:
    """Return each word's UTF-8 bytes as a str, on which `in` is faster than on bytes."""
    return words.encode().decode("latin-1").split(",")


# An instruction with one of these only transforms or labels a pasted text, unless it has one of _TASK_WORDS.
_EDITING_WORDS = _split_words(
    "translat,copy,repeat,echo,verbatim,word for word,exactly as,unchanged,proofread,typo,spelling,"
    "grammar,punctuation,rephrase,reword,shorten,summar,sum up,tl;dr,tldr,title,headline,extract,classify,"
    "sentiment,uppercase,upper case,lowercase,lower case,capital letters,bullet,reformat,alphabetical,"
    "english,chinese,french,german,spanish,japanese,italian,portuguese,korean,russian,arabic,hindi,dutch,"
    "what language,which language,pull out,swedish,polish,turkish,greek,reproduce,retype,transcribe,"
    "paraphrase,without chang,back to me,all caps,line breaks,numbered list,the gist,key points,"
    "main points,count the words,how many words,positive or negative,as spam,翻成,一字不,改写,"
    "排版,译,抄,复制,重复,复述,原样,总结,概括,摘要,错别字,错字,校对,润色,"
    "提取,标题"
)
_TASK_WORDS = _split_words(
    "function,script,code,program,implement,algorithm,python,java, rust,sql,c++,prove ,solve,analy,"
    "critique,design,代码,函数,程序,实现,证明,分析,设计"
)


class TextFeatures(msgspec.Struct, frozen=True, gc=False):
    """A prompt's features. `shapes` has a value for each of SHAPE_NAMES.

    `terms` are the hashes of its tokens and of their adjacent pairs. `edge_terms` are other hashes of its
    first and last tokens, where an instruction usually is. A text that is only to be translated, copied or
    the like gets hashes of its own, since its subject then says little about the difficulty.
    """

    terms: set[int]
    edge_terms: set[int]
    shapes: tuple[float, ...]


def extract_text_features(text: str) -> TextFeatures:
    """Return the features of the start and the end of `text`, in a time that its length does not affect."""
    excerpt = _encode_excerpt(text).translate(_NORMALIZE)
    tokens = _find_tokens(excerpt)
    seed = _EDITING_SEED * _is_editing_request(excerpt)
    hashes = list(map(crc32, tokens, repeat(seed)) if seed else map(crc32, tokens))
    terms = set(hashes)
    variety = len(terms) / (len(tokens) or 1)
    terms.update(map(crc32, tokens[1:], hashes, strict=False))
    del tokens[_OPENING_TOKENS:-_CLOSING_TOKENS]
    edge_terms = set(map(crc32, tokens, repeat(seed + 1)))
    first_line, _, rest = excerpt.partition(b"\n")
    size, rest_words = len(excerpt) or 1, rest.split()
    shapes = (
        log2(min(max(len(text), size), MAX_COUNTED_LENGTH) + 1),
        log2(len(first_line) + 1),
        log2(rest.count(b"\n") + 1 + bool(rest)),
        sqrt(excerpt.count(b"0") / size),
        sqrt(rest.count(b"0") / (len(rest) or 1)),
        sqrt((len(excerpt) - len(excerpt.translate(None, _SYMBOLS))) / size),
        sqrt(excerpt.count(b",") / size),
        log2(excerpt.count(b". ") + 1),
        min(10.0, size / (excerpt.count(b" ") + 1)),
        1 - variety,
        1 - len(set(rest_words)) / len(rest_words) if rest_words else 0.0,
        1.0 if seed else 0.0,
    )
    return TextFeatures(terms, edge_terms, shapes)


def label_terms(text: str) -> dict[int, str]:
    """Return the words of `text` that each hash of `extract_text_features(text)` stands for."""
    excerpt = _encode_excerpt(text)
    normalized = excerpt.translate(_NORMALIZE)
    matches, seed = list(_TOKEN.finditer(normalized)), _EDITING_SEED * _is_editing_request(normalized)
    del matches[_HEAD_TOKENS:-_TAIL_TOKENS]
    labels: dict[int, bytes] = {}
    for previous, match in zip([None, *matches], matches, strict=False):
        word = excerpt[match.start(1) : match.end()].rstrip()
        labels.setdefault(crc32(match[1], seed), word)
        labels.setdefault(crc32(match[1], seed + 1), word)
        if previous:
            previous_word = excerpt[previous.start(1) : previous.end()].rstrip()
            separator = b" " if previous.start(1) + len(previous_word) < match.start(1) else b""
            pair = previous_word + separator + word
            labels.setdefault(crc32(match[1], crc32(previous[1], seed)), pair)
    return {term: label.decode(errors="ignore").lower()[:_MAX_LABEL_LENGTH] for term, label in labels.items()}


def _find_tokens(excerpt: bytes) -> list[bytes]:
    """Return the first `_HEAD_TOKENS` and the last `_TAIL_TOKENS` tokens, or all if there are no more."""
    # No token spans a space, so the middle needs scanning only if one of the ends has too few tokens.
    head_end = excerpt.find(b" ", _HEAD_TOKENS * _TYPICAL_TOKEN_BYTES)
    tail_start = excerpt.rfind(b" ", 0, -_TAIL_TOKENS * _TYPICAL_TOKEN_BYTES)
    if 0 < head_end < tail_start:
        tokens, tail = _TOKEN.findall(excerpt, 0, head_end), _TOKEN.findall(excerpt, tail_start)
        if len(tokens) < _HEAD_TOKENS or len(tail) < _TAIL_TOKENS:
            tokens += _TOKEN.findall(excerpt, head_end, tail_start)
        tokens += tail
    else:
        tokens = _TOKEN.findall(excerpt)
    del tokens[_HEAD_TOKENS:-_TAIL_TOKENS]
    return tokens


def _is_editing_request(excerpt: bytes) -> bool:
    """Whether an instruction before or after a pasted text only asks to transform or label it."""
    if len(excerpt) < _MIN_PASTED_BYTES:
        return False
    opening = excerpt[:_MAX_INSTRUCTION_BYTES]
    end = _find_instruction_end(opening) or _find_sentence_end(opening)
    if end and _is_editing_instruction(opening[: end.end()]):
        return True
    last_line_start = excerpt.rfind(b"\n", -_MAX_INSTRUCTION_BYTES // 2)
    return last_line_start > 0 and _is_editing_instruction(excerpt[last_line_start:])


def _is_editing_instruction(instruction: bytes) -> bool:
    text = instruction.decode("latin-1")
    for word in _EDITING_WORDS:
        if word in text:
            return not any(task_word in text for task_word in _TASK_WORDS)
    return False


def _encode_excerpt(text: str) -> bytes:
    if len(text) > _HEAD_BYTES + _TAIL_BYTES:
        text = text[:_HEAD_BYTES] + " " + text[-_TAIL_BYTES:]
    excerpt = text.encode(errors="replace")
    head_size, tail_size = _HEAD_BYTES, _TAIL_BYTES
    if len(excerpt) > 2 * len(text):  # mostly characters of three bytes, each of which is a token
        head_size, tail_size = _MAX_INSTRUCTION_BYTES, 3 * _TAIL_TOKENS
    if len(excerpt) > head_size + tail_size:
        excerpt = excerpt[:head_size] + b" " + excerpt[-tail_size:]
    return excerpt.strip().replace(b"\r", b"")
