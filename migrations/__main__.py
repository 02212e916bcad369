"""Generates the next migration from the table definitions: python -m control_plane.migrations MESSAGE"""

import sys
from typing import Literal

from alembic import command
from alembic.script import ScriptDirectory

import control_plane.server.app  # noqa: F401  registers every table
from control_plane.db.engine import Database, SanitizedText, UtcDateTime, create_alembic_config


def render_type(item_type: str, item: object, context: object) -> str | Literal[False]:
    """Render a custom column type as its SQLAlchemy base type. False selects Alembic's default."""
    if isinstance(item, SanitizedText):
        return "sa.Text()"
    return "sa.DateTime()" if isinstance(item, UtcDateTime) else False


database = Database("sqlite://")
with database.engine.connect() as connection:
    config = create_alembic_config(connection)
    config.attributes["render_item"] = render_type
    command.upgrade(config, "head")
    number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
    command.revision(config, sys.argv[1], autogenerate=True, rev_id=f"{number:04}")
