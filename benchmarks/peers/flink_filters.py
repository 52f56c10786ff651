"""Flink SQL on the JVM, filters workload: flink_filters.py DATADIR OUTFILE.

A streaming join: hashed on symbol, a scan of that symbol's rules, every tick kept in state.
"""

from flink_common import run_sql

TABLES = {
    "events": "`time` DOUBLE, symbol STRING, price INT, volume INT",
    "rules": "`rule` INT, symbol STRING, lo INT, hi INT, v INT",
}
QUERY = """
    SELECT r.`rule`, e.`time` FROM events e JOIN rules r
    ON e.symbol = r.symbol AND e.price BETWEEN r.lo AND r.hi AND e.volume > r.v
"""

if __name__ == "__main__":
    run_sql(TABLES, "`rule` INT, `time` DOUBLE", QUERY)
