"""Reads the code blocks, links and headings of the Markdown pages."""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


class CodeBlock(NamedTuple):
    language: str
    content: str
    is_run: bool  # false after a comment such as <!-- not run: it installs -->

    @property
    def file_name(self):
        """The name in a first line such as `# routing.yaml`, or None."""
        match = re.match(r"# (\S+\.\w+)\n", self.content)
        return match and match[1]


def parse_page(path):
    return MarkdownIt().enable("table").parse(path.read_text())


def list_code_blocks(path):
    tokens = parse_page(path)
    return [
        CodeBlock(token.info, token.content, not tokens[index - 1].content.startswith("<!-- not run"))
        for index, token in enumerate(tokens)
        if token.type == "fence"
    ]


def list_links(path):
    children = (child for token in parse_page(path) for child in token.children or ())
    return [link for child in children if (link := child.attrGet("href") or child.attrGet("src"))]


def list_anchors(path):
    tokens = parse_page(path)
    headings = (
        tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"
    )
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
