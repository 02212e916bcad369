"""Checks the packaging settings, because an editable install hides files that are missing from the wheel."""

import tomllib
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_wheel_includes_every_source_and_data_file():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    patterns = ["*.py", *settings["package-data"]["*"]]
    missing_files = []
    for package, directory in settings["package-dir"].items():
        for file in (ROOT / directory).rglob("*"):
            if file.is_file() and "__pycache__" not in file.parts and not file.name.startswith("."):
                package_name = ".".join([package, *file.parent.relative_to(ROOT / directory).parts])
                if package_name not in settings["packages"] or not any(
                    fnmatch(file.name, pattern) for pattern in patterns
                ):
                    missing_files.append(str(file.relative_to(ROOT)))
    assert missing_files == []
