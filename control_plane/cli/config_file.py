"""Loading of a config file given on the command line, or of the live one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

import click

from control_plane.cli import output
from control_plane.cli.client import ApiClient
from control_plane.common.errors import serialize_config_error
from runtime_agent.errors import ConfigError
from runtime_agent.rules import Config, load_config, validate_config
from runtime_agent.rules.document import MAX_TEXT_BYTES, decode_source

CONFIG_FILE = click.File("rb")


class ConfigFile(NamedTuple):
    """A config file's text and its validated config."""

    text: str
    config: Config


def read_config(file: BinaryIO, as_json: bool) -> ConfigFile:
    """Read and validate a config file. If it is invalid, print its problems and exit with 1."""
    with report_problems(file, as_json):
        text = decode_source(file.read(MAX_TEXT_BYTES + 1))
        return ConfigFile(text, load_config(text))


def fetch_live_config(namespace: str | None) -> Config | None:
    """Return the live stable config, or None if no server is named or nothing is published."""
    if not (namespace or os.environ.get("GEARPLANE_URL")):
        return None
    client = ApiClient(namespace)
    stable = client.get()["stable"]
    return validate_config(client.get(f"/versions/{stable['number']}")["config"]) if stable else None


@contextmanager
def report_problems(file: BinaryIO, as_json: bool) -> Iterator[None]:
    """On a ConfigError, print each problem's position in `file` and its cause, and exit with 1."""
    try:
        yield
    except ConfigError as error:
        if as_json:
            output.print_json({"error": serialize_config_error(error)})
        for problem in error.problems:
            output.print_line(f"{file.name}: {problem}", "red", err=True)
        raise SystemExit(1) from None
