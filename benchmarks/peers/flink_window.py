"""Flink SQL on the JVM, window workload: flink_window.py DATADIR OUTFILE."""

from flink_common import EVENT_TIME, run_sql

QUERY = """
    SELECT symbol, `time` FROM (
        SELECT symbol, `time`, price, COUNT(price) OVER w AS n, SUM(price) OVER w AS total
        FROM events
        WINDOW w AS (PARTITION BY symbol ORDER BY ts
                     RANGE BETWEEN INTERVAL '60' SECOND PRECEDING AND CURRENT ROW))
    WHERE 100 * price * n > 102 * total
"""

if __name__ == "__main__":
    events = f"`time` DOUBLE, symbol STRING, price BIGINT, {EVENT_TIME}"
    run_sql({"events": events}, "symbol STRING, `time` DOUBLE", QUERY)
