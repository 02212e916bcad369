"""Runs migrations on the connection that `Database.migrate` passes in."""

from alembic import context

from control_plane.db.engine import BaseTable

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=BaseTable.metadata,
    render_as_batch=True,
    render_item=context.config.attributes.get("render_item"),
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
