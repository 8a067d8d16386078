"""Brings a database to the schema of this version."""

from sqlalchemy import Connection, LargeBinary, Text, inspect, text

from driftband.model.errors import DriftbandError
from driftband_daemon import MIGRATIONS_FOLDER
from driftband_daemon.ledger import schema
from driftband_daemon.ledger.database import Database

VERSION_TABLE = "driftband_version"  # Not Alembic's default, which an application in the same database may use.
_LOCK = int.from_bytes(b"driftban")


def latest() -> str:
    return max(_known())


def revision(database: Database) -> str | None:
    """The database's revision, or None if it is empty. Refuses one that this version does not know."""
    if database.path and not database.path.exists():
        return None
    with database.read() as connection:
        return _revision(connection)


def check_can_hold(database: Database) -> None:
    """Refuse a PostgreSQL database in which the ledger cannot be set up, or could not store all text."""
    if database.path:
        return
    with database.read() as connection:
        encoding = connection.scalar(text("SHOW server_encoding"))
        may_create = connection.scalar(text("SELECT has_schema_privilege(current_schema(), 'CREATE')"))
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise DriftbandError(f"{database} has the encoding {encoding}; create a database with ENCODING 'UTF8'")
        if not may_create and _revision(connection) != latest():
            raise DriftbandError(
                f"this user cannot create tables in {database}; make it the database's owner, "
                "or GRANT it CREATE on the schema"
            )


def migrate(database: Database) -> str | None:
    """Upgrade in one transaction, and return the revision that the database had."""
    check_can_hold(database)
    with database.write() as connection:
        if not database.path:
            connection.execute(text("SET LOCAL lock_timeout = 0"))  # Replicas that start together take turns.
            connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": _LOCK})
        before = _revision(connection)
        if before is None and (taken := set(inspect(connection).get_table_names()) & set(schema.metadata.tables)):
            raise DriftbandError(f"{database} already has a table named {min(taken)}; give driftband its own database")
        if before != latest():
            _upgrade(connection)
            if not database.path:
                _forbid_samples(connection)
        if not database.path:
            _distribute(connection)
    return before


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found and found not in _known():
        raise DriftbandError(f"the database is newer than this program (schema {found}); upgrade driftband")
    return found


def _forbid_samples(connection: Connection) -> None:
    """PostgreSQL's statistics sample each column, and would outlive an erasure. No plan needs samples of text."""
    for table in schema.metadata.sorted_tables:
        changes = []
        for column in table.c:
            if isinstance(column.type, Text | LargeBinary):  # Setting its type again deletes the samples taken so far.
                kind = column.type.compile(connection.dialect)
                changes += [f'ALTER "{column.name}" {change}' for change in (f"TYPE {kind}", "SET STATISTICS 0")]
                changes += [f'ALTER "{column.name}" SET STORAGE EXTERNAL'] * column.info.get("uncompressed", False)
        if changes:
            connection.execute(text(f"ALTER TABLE {table.name} {', '.join(changes)}"))


def _distribute(connection: Connection) -> None:
    """On Citus, shard every table by stream, and copy those that have no stream of their own to every node."""
    if not connection.scalar(text("SELECT count(*) FROM pg_extension WHERE extname = 'citus'")):
        return
    done = set(connection.scalars(text("SELECT logicalrelid::text FROM pg_dist_partition")))
    for table in schema.metadata.sorted_tables:
        if table.name not in done:
            everywhere = table is schema.streams or "stream" not in table.c
            call = "create_reference_table(:name)" if everywhere else "create_distributed_table(:name, 'stream')"
            connection.execute(text(f"SELECT {call}"), {"name": table.name})


def _known() -> list[str]:
    """Each migration's file starts with its revision."""
    return [path.name[:4] for path in (MIGRATIONS_FOLDER / "versions").glob("[0-9]*.py")]


def _upgrade(connection: Connection) -> None:
    from alembic import command, config  # Only here, since it would add a fifth to the start of every job.

    options = config.Config(attributes={"connection": connection, "metadata": schema.metadata})
    options.attributes["version_table"] = VERSION_TABLE
    options.set_main_option("script_location", str(MIGRATIONS_FOLDER).replace("%", "%%"))
    command.upgrade(options, "head")
