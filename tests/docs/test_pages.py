"""The manual's links, commands, configs, generated pages and site."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from control_plane.cli import main
from runtime_agent.rules import load_config
from tests.docs.pages import DOCS, PAGES, ROOT, list_anchors, list_code_blocks, list_links
from tests.docs.reference import DIRECTORY, HEADER, RENDERERS, iter_commands

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.fixture(scope="module")
def options_by_command():
    return {
        tuple(context.command_path.split()): {
            name for param in command.get_params(context) for name in (*param.opts, *param.secondary_opts)
        }
        for command, context in iter_commands(main, click.Context(main, info_name="gearplane"))
    }


@each_page
def test_links_lead_to_a_page_and_a_heading(page):
    broken = []
    for link in (link for link in list_links(page) if "://" not in link):
        name, _, anchor = link.partition("#")
        target = (page.parent / name).resolve() if name else page
        is_in_site = target.is_relative_to(DOCS) or not page.is_relative_to(DOCS)
        if not (target.exists() and is_in_site and (not anchor or anchor in list_anchors(target))):
            broken.append(link)
    assert broken == []


@each_page
def test_examples_use_real_commands_and_valid_configs(page, options_by_command):
    for block in list_code_blocks(page):
        if block.language == "python":
            compile(block.content, page.name, "exec")
        elif block.language == "yaml" and re.search(r"^models:", block.content, re.MULTILINE):
            load_config(block.content)
        elif block.language == "sh":
            for line in re.findall(r"(?<![\w/-])gearplane [a-z][^|&)\n]*", block.content.replace("\\\n", "")):
                words = shlex.split(line, comments=True)
                if words[1] in main.list_commands(None):
                    known = options_by_command.get(tuple(words[:2])) or options_by_command[tuple(words[:3])]
                    assert {
                        word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)
                    } <= known, line


def test_index_links_to_every_page():
    linked = {DOCS / link for link in list_links(DOCS / "README.md")}
    assert linked == set(DOCS.rglob("*.md")) - {DOCS / "README.md"}


@pytest.mark.parametrize("file_name", RENDERERS)
def test_generated_page_is_current(file_name):
    assert (DIRECTORY / file_name).read_text() == HEADER + RENDERERS[file_name](), "run `make docs`"


def test_site_builds_with_every_page_in_its_navigation_and_search(tmp_path):
    shutil.copytree(DOCS, tmp_path / "docs")
    settings = shutil.copy(ROOT / "zensical.toml", tmp_path)
    subprocess.run([sys.executable, "-m", "zensical", "build", "--strict"], cwd=tmp_path, check=True)
    pages = {str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md")}
    assert set(re.findall(r'"([\w/-]+\.md)"', Path(settings).read_text())) == pages
    items = json.loads((tmp_path / "build/site/search.json").read_text())["items"]
    assert len({item["location"].partition("#")[0] for item in items}) == len(pages)
