"""Run by `pinfold migrate`, which opens the transaction and takes the lock."""

from alembic import context

from pinfold_registry.storage.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    transactional_ddl=True,
)
with context.begin_transaction():
    context.run_migrations()
