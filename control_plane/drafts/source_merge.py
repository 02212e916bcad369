"""Applies a merge of configs to their text, with the comments of both sides."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

from control_plane.common.config_patch import patch_document
from control_plane.common.errors import InvalidInputError, Message
from control_plane.drafts.comments import Comment, CommentedText, EntryPath, subtract_comments
from control_plane.drafts.merge import Conflict, MergeResult, Side, Sides, is_mergeable, merge_configs
from runtime_agent.errors import ConfigError
from runtime_agent.rules.document import decode_source, parse_document


@dataclass(frozen=True)
class MergedSource:
    """The merged text, which is None while there are unresolved `conflicts`."""

    source: str | None
    conflicts: list[Conflict]


def merge_sources(sources: Sides[str], choices: Mapping[str, Side]) -> MergedSource:
    """Merge the live version's text into the draft's. `sources.base` is empty for a first version.

    Raises InvalidInputError if the draft cannot be parsed, or if its text cannot be edited in place.
    """
    try:
        sources = Sides(*(text and text.removesuffix("\n") + "\n" for text in map(decode_source, sources)))
        configs = Sides(parse_document(sources.base) or {}, *map(parse_document, sources[1:]))
    except ConfigError:
        configs = None
    if configs is None or not all(map(is_mergeable, configs)):
        message = Message("Fix the draft first: it must parse, and each route needs a name of its own.")
        raise InvalidInputError("invalid_draft", message)
    result = merge_configs(configs, choices)
    if result.conflicts:
        return MergedSource(None, result.conflicts)
    documents = Sides(*map(CommentedText, sources))
    # The line merge only contributes layout: the patch corrects its data, and its comments are replaced.
    for template in (_merge_lines(sources), sources.mine, sources.theirs):
        with suppress(ConfigError, ValueError):
            patched = CommentedText(patch_document(template, result.data))
            source = patched.replace_comments(_merge_comments(documents, result, patched))
            if parse_document(source) == result.data:
                return MergedSource(source, [])
    message = Message("The two texts cannot be combined, because of their YAML anchors or their syntax.")
    raise InvalidInputError("unmergeable_text", message)


def _merge_lines(sources: Sides[str]) -> str:
    """Return the draft's text, with each of the live version's hunks that overlaps none of its own."""
    base, mine, theirs = (source.splitlines(keepends=True) for source in sources)
    my_hunks = list(_iter_hunks(base, mine))
    changed_indexes = {index for start, end, _ in my_hunks for index in range(start, end)}
    their_hunks = [
        hunk
        for hunk in _iter_hunks(base, theirs)
        if hunk not in my_hunks and changed_indexes.isdisjoint(range(hunk[0], hunk[1]))
    ]
    lines, index = [], 0
    for start, end, replacement in sorted(their_hunks + my_hunks, key=lambda hunk: hunk[:2]):
        lines += base[index:start] + replacement
        index = max(index, end)
    return "".join(lines + base[index:])


def _iter_hunks(before: list[str], after: list[str]) -> Iterator[tuple[int, int, list[str]]]:
    for operation, start, end, new_start, new_end in SequenceMatcher(a=before, b=after).get_opcodes():
        if operation != "equal":
            yield start, end, after[new_start:new_end]


def _merge_comments(
    documents: Sides[CommentedText], result: MergeResult, merged: CommentedText
) -> list[Comment]:
    """Return the draft's comments, with the live version's additions and without its removals."""
    renames: list[dict[str, dict[str, str]]] = [
        {section: sides[index] for section, sides in result.renames.items()} for index in range(3)
    ]
    base, mine, theirs = (
        [replace(comment, path=_rename_path(comment.path, names)) for comment in document.comments]
        for document, names in zip(documents, renames, strict=True)
    )

    def list_removed(side: list[Comment], index: int) -> list[Comment]:
        """Return the comments that a side removed, except with an entry that the merge has restored."""
        old_names = {section: _invert_mapping(names) for section, names in renames[index].items()}
        return [
            comment
            for comment in subtract_comments(base, side)
            if not merged.has_entry(comment.path[:2])
            or documents[index].has_entry(_rename_path(comment.path[:2], old_names))
        ]

    my_removed, their_removed = list_removed(mine, 1), list_removed(theirs, 2)
    comments = subtract_comments(mine, subtract_comments(their_removed, subtract_comments(base, mine)))
    excluded = comments + subtract_comments(my_removed, subtract_comments(base, theirs))
    added_offsets = {comment.offset for comment in subtract_comments(theirs, excluded)}
    for index, comment in enumerate(theirs):
        if comment.offset in added_offsets:
            previous = theirs[index - 1] if index else None
            comments.insert(comments.index(previous) + 1 if previous and previous in comments else 0, comment)
    return comments


def _rename_path(path: EntryPath, renames: Mapping[str, Mapping[str, str]]) -> EntryPath:
    sections: dict[Any, str] = {
        "models": "models",
        "routes": "routes",
        "split": "models",
        "fallback": "models",
    }
    return tuple(
        renames[sections[parent]].get(key, key) if parent in sections else key
        for parent, key in zip((None, *path), path, strict=False)
    )


def _invert_mapping(names: Mapping[str, str]) -> dict[str, str]:
    return {new: old for old, new in names.items()}
