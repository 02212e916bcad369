"""Reads the comments of a config's text with the entries that they describe, and writes them back."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Literal

import yaml

from control_plane.common.config_patch import SourceNode, read_tree

# Mapping keys, and for a list item its name, its text or its index.
type EntryPath = tuple[str, ...]

_COMMENT_START = re.compile(r"(?<!\S)#")


@dataclass(frozen=True)
class Comment:
    """One comment line, and its position relative to the entry at `path`."""

    text: str
    path: EntryPath
    position: Literal["above", "inline", "below"]
    offset: int = field(compare=False)


def subtract_comments(comments: Sequence[Comment], others: Sequence[Comment]) -> list[Comment]:
    """Return the `comments` that `others` lack. Equal texts are paired by entry first, then in order."""
    remaining = _subtract_equal(comments, others)
    text_counts = Counter(comment.text for comment in _subtract_equal(others, comments))
    unpaired = []
    for comment in remaining:
        text_counts[comment.text] -= 1
        if text_counts[comment.text] < 0:
            unpaired.append(comment)
    return unpaired


def _subtract_equal(comments: Sequence[Comment], others: Sequence[Comment]) -> list[Comment]:
    counts, unpaired = Counter(others), []
    for comment in comments:
        counts[comment] -= 1
        if counts[comment] < 0:
            unpaired.append(comment)
    return unpaired


class CommentedText:
    """A valid document's text, indexed by entry."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._spans: dict[EntryPath, tuple[int, int]] = {}
        self._scalar_spans: list[tuple[int, int]] = [(-1, -1)]
        if text:
            self._index_node(read_tree(text), ())
        self._paths = list(self._spans)
        self._starts = [start for start, _ in self._spans.values()]
        self.comments: list[Comment] = []
        end = 0
        for match in _COMMENT_START.finditer(text):
            if match.start() >= end and not self._is_in_scalar(match.start()):
                end = self._find_line_end(match.start())
                self.comments.append(self._read_comment(match.start(), end))

    def has_entry(self, path: EntryPath) -> bool:
        """Return whether the text has an entry at `path`."""
        return path in self._spans

    def replace_comments(self, expected: Sequence[Comment]) -> str:
        """Return the text with exactly the `expected` comments. Those that it already has do not move."""
        existing = defaultdict[tuple[str, int], list[Comment]](list)
        for comment in self.comments:
            existing[comment.text, self._find_anchor_line(comment)].append(comment)
        edits: list[tuple[int, int, str]] = []
        missing: list[tuple[Comment, int | None]] = []
        next_offsets: dict[tuple[str, int], int] = {}
        for comment in reversed(expected):
            line = self._find_anchor_line(comment)
            if matches := existing[comment.text, line]:
                match = matches.pop()
                next_offsets[match.position, line] = self._find_line_start(match.offset)
            else:
                missing.append((comment, next_offsets.get((comment.position, line))))
        obsolete = [comment for matches in existing.values() for comment in matches]
        for comment in obsolete:
            start, end = self._find_line_start(comment.offset), self._find_line_end(comment.offset)
            code = self.text[start : comment.offset].rstrip()
            edits.append((start + len(code), end if code else end + 1, ""))
        commented_ends = {self._find_line_end(comment.offset) for comment in self.comments}
        commented_ends -= {self._find_line_end(comment.offset) for comment in obsolete}
        for comment, next_offset in reversed(missing):
            edits.append(self._create_insertion(comment, next_offset, commented_ends))
        parts, offset = [], 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self.text[offset:start], text]
            offset = max(offset, end)
        return "".join(parts) + self.text[offset:]

    def _create_insertion(
        self, comment: Comment, next_offset: int | None, commented_ends: set[int]
    ) -> tuple[int, int, str]:
        """Return the edit that adds `comment`. `next_offset` is the line of the next comment of its block."""
        path = self._find_nearest_entry(comment.path)
        start, end = self._spans.get(path, (len(self.text), len(self.text)))
        line_start, line_end = self._find_line_start(start), self._find_line_end(start)
        if comment.position == "inline" and path:
            if line_end not in commented_ends and not self._is_in_scalar(line_end):
                commented_ends.add(line_end)
                return line_end, line_end, f"  {comment.text}"
            next_offset = None
        offset, indent = line_start, self._get_indent(start)
        if comment.position == "below" and path == comment.path and path:
            offset, indent = self._find_line_end(end) + 1, start - line_start
        offset = offset if next_offset is None else next_offset
        return offset, offset, f"{' ' * indent}{comment.text}\n"

    def _find_anchor_line(self, comment: Comment) -> int:
        span = self._spans.get(self._find_nearest_entry(comment.path))
        return self._find_line_start(span[0]) if span else -1

    def _find_nearest_entry(self, path: EntryPath) -> EntryPath:
        while path and path not in self._spans:
            path = path[:-1]
        return path

    def _index_node(self, node: SourceNode, path: EntryPath) -> None:
        if isinstance(node.event, yaml.ScalarEvent):
            is_block_scalar = node.event.style in ("|", ">")
            self._scalar_spans.append(
                (self._find_line_end(node.start) if is_block_scalar else node.start, node.end)
            )
        elif isinstance(node.event, yaml.MappingStartEvent):
            for key, value in batched(node.children, 2, strict=True):
                self._spans[child_path := (*path, key.event.value)] = key.start, value.end
                self._index_node(key, child_path)
                self._index_node(value, child_path)
        else:
            for index, item in enumerate(node.children):
                child_path = (*path, _get_item_name(item) or str(index))
                self._spans.setdefault(child_path, (item.start, item.end))
                self._index_node(item, child_path)

    def _read_comment(self, start: int, end: int) -> Comment:
        line_start = self._find_line_start(start)
        index = bisect_left(self._starts, start)
        comment = Comment(self.text[start:end].rstrip(), (), "below", start)
        if self.text[line_start:start].strip(" -"):
            first_index = min(bisect_left(self._starts, line_start), index - 1)
            return replace(comment, path=self._paths[first_index], position="inline")
        next_indent = self._get_indent(self._starts[index]) if index < len(self._starts) else 0
        if index and start - line_start > next_indent:
            return replace(comment, path=self._paths[index - 1])
        return replace(comment, path=self._paths[index], position="above") if self._paths[index:] else comment

    def _is_in_scalar(self, offset: int) -> bool:
        return offset < self._scalar_spans[bisect_right(self._scalar_spans, (offset, len(self.text))) - 1][1]

    def _find_line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def _find_line_end(self, offset: int) -> int:
        return end if (end := self.text.find("\n", offset)) >= 0 else len(self.text)

    def _get_indent(self, offset: int) -> int:
        prefix = self.text[self._find_line_start(offset) : offset]
        return len(prefix) - len(prefix.lstrip(" "))


def _get_item_name(item: SourceNode) -> str | None:
    if isinstance(item.event, yaml.MappingStartEvent):
        pairs = batched(item.children, 2, strict=True)
        item = next((value for key, value in pairs if key.event.value == "name"), item)
    return getattr(item.event, "value", None)
