"""The YAML text of a starter config."""

import textwrap
from typing import Any, override

import yaml

from runtime_agent.common.messages import Message
from runtime_agent.rules.yaml_scalars import parse_plain_scalar

_LINE_WIDTH = 100


class _ConfigDumper(yaml.SafeDumper):
    @override
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    @override
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    # PyYAML quotes by YAML 1.1, in which 1e3 and 0o7 are text. A config is YAML 1.2.
    style = None if text.isprintable() and parse_plain_scalar(text) == text else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _represent_list(dumper: yaml.SafeDumper, items: list[Any]) -> yaml.Node:
    is_flat = not any(isinstance(item, dict) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_flat)


def _represent_float(dumper: yaml.SafeDumper, number: float) -> yaml.Node:
    text = f"{number:.12f}".rstrip("0")
    if float(text) != number or text.endswith("."):
        return dumper.represent_float(number)
    return dumper.represent_scalar("tag:yaml.org,2002:float", text)


_ConfigDumper.add_representer(str, _represent_text)
_ConfigDumper.add_representer(Message, _represent_text)
_ConfigDumper.add_representer(list, _represent_list)
_ConfigDumper.add_representer(float, _represent_float)


def render_config(data: dict[str, Any], comments: list[str]) -> str:
    """Return `data` as YAML, below one comment paragraph for each of `comments`."""
    printable = ("".join(char if char.isprintable() else " " for char in text) for text in comments)
    header = "".join(f"# {line}\n" for text in printable for line in textwrap.wrap(text, _LINE_WIDTH))
    sections = (
        yaml.dump({name: value}, Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True, width=_LINE_WIDTH)
        for name, value in data.items()
    )
    return "\n".join((header, *sections))
