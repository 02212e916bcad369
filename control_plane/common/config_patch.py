"""Edits a config's YAML or JSON text in place, so that its comments and layout are kept.

Round-trip YAML libraries write the whole document again, which changes the layout of unedited lines.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import yaml

from runtime_agent.errors import ConfigError
from runtime_agent.rules.document import parse_document
from runtime_agent.rules.yaml_scalars import mask_surrogate_escapes

_PLAIN_TEXT = re.compile(r"(?!(?:true|false|null|yes|no|on|off)\Z)[^\W\d][\w./-]*", re.IGNORECASE)
_ITEM_INDICATOR = re.compile(r"^ *-(?=\s)", re.MULTILINE)
_COMMA = re.compile(r"(?:\s|#.*)*+,")


@dataclass
class SourceNode:
    """A value's span in the text. A mapping's `children` alternate between keys and values."""

    event: Any
    start: int
    end: int
    children: list[SourceNode] = field(default_factory=list)
    is_changed: bool = False

    @property
    def is_block(self) -> bool:
        """Whether the node is a collection in block style."""
        return isinstance(self.event, yaml.CollectionStartEvent) and not self.event.flow_style


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class _Member(NamedTuple):
    """The span of a list item without its dash, or of a key with its value."""

    start: int
    end: int


def patch_document(text: str, updated: Any) -> str:
    """Return `text`, edited so that it parses as `updated`, a changed copy of `parse_document(text)`.

    A removed entry takes only the comments within it. An alias of a changed value is written out. Raises
    ValueError if no such edit is found.
    """
    original = parse_document(text)
    try:
        patcher = _Patcher(text)
        root = read_tree(text)
        patcher.update_node(root, original, updated)
        patcher.expand_stale_aliases(root, original)
        patched = patcher.apply_edits()
        if parse_document(patched) == updated:
            return patched
    except ConfigError, yaml.YAMLError:
        pass
    raise ValueError("the text cannot be edited in place, because of its YAML anchors or its syntax")


def read_tree(text: str) -> SourceNode:
    """Return the root node of `text`, which must be a valid document that is not empty."""
    parser = yaml.CBaseLoader(mask_surrogate_escapes(text))
    stack = [SourceNode(None, 0, 0)]
    events: Iterator[Any] = iter(parser.get_event, None)
    for event in events:
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, yaml.CollectionEndEvent):
            node = stack.pop()
            node.end = node.children[-1].end if node.is_block else end
        elif isinstance(event, yaml.NodeEvent):
            # A block scalar's span includes the line breaks after it.
            node = SourceNode(event, start, start + len(text[start:end].rstrip()))
            stack[-1].children.append(node)
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(node)
    return stack[0].children[0]


class _Patcher:
    """Collects the edits that turn each changed node into its new value."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._is_json = re.match(r'\s*\{\s*"', text) is not None
        self._edits: list[_Edit] = []

    def update_node(self, node: SourceNode, old: Any, new: Any) -> None:
        if old == new:
            return
        node.is_changed = True
        if isinstance(node.event, yaml.MappingStartEvent) and isinstance(new, dict):
            is_updated = self._update_mapping(node, old, new)
        elif isinstance(node.event, yaml.SequenceStartEvent) and isinstance(new, list):
            is_updated = self._update_list(node, old, new)
        else:
            is_updated = False
        if not is_updated:
            start, prefix = node.start, ""
            if node.is_block and (preceding := self._text[:start].rstrip()).endswith(":"):
                is_commented = "#" in preceding.rpartition("\n")[2]
                start, prefix = (start, "  ") if is_commented else (len(preceding), " ")
            elif node.is_block or node.start == node.end:
                prefix = " "
            self._edits.append(_Edit(start, node.end, prefix + self._format_value(new)))

    def expand_stale_aliases(self, root: SourceNode, original: Any) -> None:
        """Write out each alias that remains, if its anchor's value was changed or removed."""
        anchors: dict[str, tuple[SourceNode, Any]] = {}
        for node, value in _walk_tree(root, original):
            if not isinstance(node.event, yaml.AliasEvent):
                if node.event.anchor:
                    anchors[node.event.anchor] = node, value
            elif node.event.anchor in anchors:
                target, target_value = anchors[node.event.anchor]
                is_stale = target.is_changed or self._is_overwritten(target)
                if is_stale and not self._is_overwritten(node):
                    self._edits.append(_Edit(node.start, node.end, self._format_value(target_value)))

    def apply_edits(self) -> str:
        parts, offset = [], 0
        for edit in sorted(self._edits, key=lambda edit: edit[:2]):
            parts += [self._text[offset : edit.start], edit.text]
            offset = max(offset, edit.end)
        return "".join(parts) + self._text[offset:]

    def _is_overwritten(self, node: SourceNode) -> bool:
        return any(edit.start <= node.start < edit.end for edit in self._edits)

    def _update_mapping(self, node: SourceNode, old: dict[str, Any], new: dict[str, Any]) -> bool:
        pairs = {key.event.value: (key, value) for key, value in batched(node.children, 2, strict=True)}
        renames = _find_renamed_keys(old, new)
        removed = {
            index for index, name in enumerate(pairs) if name in old and renames.get(name, name) not in new
        }
        if len(removed) == len(pairs) or old.keys() - new.keys() - pairs.keys():
            return False
        members = [_Member(key.start, value.end) for key, value in pairs.values()]
        for name, (key, value) in pairs.items():
            if (new_name := renames.get(name, name)) in new:
                self.update_node(key, name, new_name)
                self.update_node(value, old[name], new[new_name])
        # This includes the overrides of values that `<<` merges in.
        kept = {renames.get(name, name) for name in pairs}
        added = [name for name in new if name not in kept and (name not in old or old[name] != new[name])]
        entries = [self._format_entry(name, new[name]) for name in added]
        self._edit_members(node, members, removed, {len(members): entries})
        return True

    def _update_list(self, node: SourceNode, old: list[Any], new: list[Any]) -> bool:
        old_ids, new_ids = (list(map(_get_identity, items)) for items in (old, new))
        operations = SequenceMatcher(a=old_ids, b=new_ids, autojunk=False).get_opcodes()
        if all(operation != "equal" for operation, *_ in operations) and len(old) != len(new):
            return False
        removed, insertions = set[int](), {}
        for operation, old_start, old_end, new_start, new_end in operations:
            if old_end - old_start == new_end - new_start:
                for index, item in enumerate(new[new_start:new_end], old_start):
                    self.update_node(node.children[index], old[index], item)
            else:
                removed.update(range(old_start, old_end))
                if operation != "delete":
                    insertions[old_end] = [self._format_item(node, item) for item in new[new_start:new_end]]
        members = [_Member(child.start, child.end) for child in node.children]
        self._edit_members(node, members, removed, insertions)
        return True

    def _edit_members(
        self, node: SourceNode, members: list[_Member], removed: set[int], insertions: dict[int, list[str]]
    ) -> None:
        """Remove the members at the indexes `removed`, and insert entries before the given indexes."""
        text = self._text
        if node.is_block and isinstance(node.event, yaml.SequenceStartEvent):
            search_starts = [node.start, *(member.end for member in members)]
            members = [
                member._replace(start=self._find_dash(search_start))
                for member, search_start in zip(members, search_starts, strict=False)
            ]
        is_multiline = node.is_block or self._starts_line(members[0].start)
        gap = "\n" + self._get_indent(members[0].start) if is_multiline else " "
        separator = gap if node.is_block else "," + gap
        last_index = max(set(range(len(members))) - removed)
        for index in removed:
            start, end = members[index]
            if not node.is_block and index > last_index:
                start = members[index - 1].end
            elif not node.is_block or not self._starts_line(start):
                end = members[index + 1].start
                if (
                    is_multiline
                    and (comma := _COMMA.match(text, members[index].end))
                    and self._starts_line(end)
                ):
                    start, end = text.rfind("\n", 0, start), self._find_line_end(comma.end())
            else:
                start, end = text.rfind("\n", 0, start) + 1, self._find_line_end(end) + 1
                if text[start - 2 : start] == "\n\n" and text[end : end + 1] == "\n":
                    end += 1
            self._edits.append(_Edit(start, end, ""))
        for index, entries in insertions.items():
            lines = [entry.replace("\n", gap) for entry in entries]
            if kept_indexes := [kept for kept in range(index) if kept not in removed]:
                end = members[kept_indexes[-1]].end
                offset = self._find_line_end(end) if node.is_block else end
                self._edits.append(_Edit(offset, offset, "".join(separator + line for line in lines)))
            else:
                offset = members[index].start
                self._edits.append(_Edit(offset, offset, "".join(line + separator for line in lines)))

    def _find_dash(self, offset: int) -> int:
        match = None if self._text[offset] == "-" else _ITEM_INDICATOR.search(self._text, offset)
        return match.end() - 1 if match else offset

    def _find_line_end(self, offset: int) -> int:
        return end if (end := self._text.find("\n", offset)) >= 0 else len(self._text)

    def _get_line_prefix(self, offset: int) -> str:
        return self._text[self._text.rfind("\n", 0, offset) + 1 : offset]

    def _get_indent(self, offset: int) -> str:
        return re.sub(r"\S", " ", self._get_line_prefix(offset))

    def _starts_line(self, offset: int) -> bool:
        return not self._get_line_prefix(offset).strip()

    def _format_item(self, node: SourceNode, item: Any) -> str:
        if not node.is_block:
            return self._format_value(item)
        if isinstance(item, dict) and item and node.children[-1].is_block:
            return "- " + "\n  ".join(self._format_entry(*entry) for entry in item.items())
        return f"- {self._format_value(item)}"

    def _format_entry(self, name: str, value: Any) -> str:
        return f"{self._format_value(name)}: {self._format_value(value)}"

    def _format_value(self, value: Any) -> str:
        return format_inline_value(value, is_json=self._is_json)


def format_inline_value(value: Any, *, is_json: bool = False) -> str:
    """Format `value` on one line, as flow-style YAML or as JSON."""
    format_item = partial(format_inline_value, is_json=is_json)
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{format_item(key)}: {format_item(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(format_item, value)) + "]"
    if isinstance(value, str) and not is_json and _PLAIN_TEXT.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())


def _find_renamed_keys(old: dict[str, Any], new: dict[str, Any]) -> dict[str, str]:
    """Pair each removed key with an added one whose value is a mapping with mostly the same fields."""
    added, renames = [name for name in new if name not in old and isinstance(new[name], dict)], {}
    for name, fields in old.items():
        if name not in new and isinstance(fields, dict) and added:
            counts = {other: sum(item in new[other].items() for item in fields.items()) for other in added}
            if 2 * counts[best := max(counts, key=counts.__getitem__)] > len(fields):
                renames[name] = best
                added.remove(best)
    return renames


def _get_identity(item: Any) -> str:
    """Return what identifies a list item across an edit: its name if it has one, or else its content."""
    return json.dumps(item.get("name", item) if isinstance(item, dict) else item, sort_keys=True)


def _walk_tree(node: SourceNode, value: Any) -> Iterator[tuple[SourceNode, Any]]:
    """Yield each value node with its data, in document order. The data under a `<<` key is None."""
    yield node, value
    if isinstance(node.event, yaml.MappingStartEvent):
        for key, child in batched(node.children, 2, strict=True):
            yield from _walk_tree(child, (value or {}).get(key.event.value))
    else:
        for index, child in enumerate(node.children):
            yield from _walk_tree(child, value[index] if value else None)
