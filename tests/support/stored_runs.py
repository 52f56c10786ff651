"""Drives the apps of tests/persistence/formats."""

import re
import sqlite3
from contextlib import closing

from .brokers import post
from .running import correlator, rows, wait_until


def resumed(folder):
    """All that it has then given out, as text; and its log."""
    run = correlator(folder, "run", "app.toml", status=3)
    lines = [(folder / "out.jsonl").read_text(), (folder / "printed.jsonl").read_text(), run.stdout]
    for entry in rows(correlator(folder, "errors", "list", "app.toml", "--json").stdout):
        lines.append(f"{[entry.get(key) for key in ('id', 'action', 'text', 'event')]}\n")
    if (folder / "out.db").exists():
        with closing(sqlite3.connect(folder / "out.db")) as database:
            query = "SELECT _id, name, value, labels FROM metrics ORDER BY _id"
            lines += [f"{row}\n" for row in database.execute(query)]
    return "".join(lines), run.stderr


def add_order(folder, number):
    with closing(sqlite3.connect(folder / "in.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY)")
        database.execute("INSERT INTO orders VALUES (?)", [number])


def post_order(folder, number):
    """Whether the HTTP source had taken it before."""
    port = lambda: re.search(r"listening on .*:(\d+)/", (folder / "log.txt").read_text())  # noqa: E731
    wait_until(port)
    body = b'{"id": %d}' % number
    return post(int(port()[1]), body, path="/events", Idempotency_Key=str(number))[1]["repeated"]
