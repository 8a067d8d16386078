"""Run by `driftband migrate`, which holds the connection, the lock and the transaction."""

from alembic import context

attributes = context.config.attributes
context.configure(
    connection=attributes["connection"],
    target_metadata=attributes["metadata"],
    version_table=attributes["version_table"],
)
context.run_migrations()
