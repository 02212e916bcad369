"""Reads the prompts that the shipped scorer is trained and measured on."""

import json
import random
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from control_plane.common.record_files import read_records

_PLACEHOLDER = "{text}"


def read_sections(name: str) -> dict[str, list[str]]:
    """Return the prompts of each `[section]` of a file in this directory."""
    sections, section = defaultdict(list), ""
    for line in Path(__file__).with_name(name).read_text("utf-8").splitlines():
        if line.startswith("["):
            section = line.strip("[]")
        elif line and not line.startswith("#"):
            sections[section] += line.replace("\\n", "\n").split(" | ")
    return sections


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Return the objects of a JSON Lines file that has a `prompt` field."""
    return [row for _, row in read_records(path, ["prompt"])]


def open_wheel(directory: Path, package: str) -> zipfile.Path:
    """Return the root of the wheel of `package` in `directory`."""
    return zipfile.Path(max(directory.glob(f"{package}-*.whl")))


def read_tool_requests(directory: Path) -> list[str]:
    """Return the requests of BFCL's "live multiple" set, each of which one tool call answers."""
    path = open_wheel(directory, "bfcl_eval") / "bfcl_eval/data/BFCL_v4_live_multiple.json"
    rows = map(json.loads, path.read_text("utf-8").splitlines())
    return [row["question"][0][-1]["content"] for row in rows]


def has_placeholder(prompt: str) -> bool:
    """Whether `prompt` is an instruction that needs a pasted text."""
    return _PLACEHOLDER in prompt


def paste_text(template: str, paragraphs: list[str], count: int, rng: random.Random) -> str:
    """Return `template` with `count` random paragraphs as its pasted text."""
    return template.replace(
        _PLACEHOLDER, rng.choice((" ", "\n", "\n\n")).join(rng.choices(paragraphs, k=count))
    )
