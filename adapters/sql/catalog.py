"""What the database's catalogue says about the SQL source's cursor."""

import re
import sqlite3
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

# The sequences that a column owns, or that its default calls.
SEQUENCES = """(
    SELECT objid AS sequence, refobjid AS relation, refobjsubid AS number FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND deptype IN ('a', 'i')
    UNION ALL
    SELECT refobjid, adrelid, adnum FROM pg_attrdef JOIN pg_depend ON objid = pg_attrdef.oid
    WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass
) AS used JOIN pg_sequence ON seqrelid = sequence"""

_UNORDERED = f"""
    SELECT sequence::regclass::text FROM {SEQUENCES}
    WHERE relation = %s AND number = %s AND (seqcache > 1 OR seqincrement < 0 OR seqcycle)"""


def unordered_sequence(cursor: Any, column: int) -> str | None:
    """In PostgreSQL, one that numbers that column of the cursor's last result out of order."""
    origin = cursor.pgresult.ftable(column), cursor.pgresult.ftablecol(column)
    return next((name for (name,) in cursor.execute(_UNORDERED, origin)), None)


def columns_read(connection: sqlite3.Connection, run: Callable[[], object]) -> set[tuple[str, str]]:
    """In SQLite, each with its table, through any view or join."""
    read = set()

    def note(action: int, table: Any, column: Any, *_: object) -> int:
        if action == sqlite3.SQLITE_READ:
            read.add((table, column))
        return sqlite3.SQLITE_OK

    connection.set_authorizer(note)
    try:
        run()
    finally:
        connection.set_authorizer(None)
    return read


def is_reused(connection: sa.Connection, table: str, column: str) -> bool:
    """Without AUTOINCREMENT, SQLite gives a new row the number after the greatest that is left."""
    found = sa.text("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = :table")
    key = sa.text("SELECT name, upper(type) FROM pragma_table_info(:table) WHERE pk")
    text = connection.scalar(found, {"table": table})
    if text is None or re.search(r"(?i)\bAUTOINCREMENT\b|\bWITHOUT\s+ROWID\b", text):
        return False
    columns = list(map(tuple, connection.execute(key, {"table": table})))
    return column == "ROWID" or columns == [(column, "INTEGER")]
