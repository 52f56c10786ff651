"""Flink SQL on the JVM, cycle workload: flink_cycle.py DATADIR OUTFILE."""

from flink_common import EVENT_TIME, run_sql

QUERY = """
    SELECT id, `seconds` FROM events MATCH_RECOGNIZE (
        PARTITION BY id ORDER BY ts
        MEASURES E.`time` - S.`time` AS `seconds`
        AFTER MATCH SKIP PAST LAST ROW
        PATTERN (S E)
        DEFINE S AS S.type = 'ProcessStarted', E AS E.type <> 'ProcessStarted')
"""

if __name__ == "__main__":
    events = f"type STRING, `time` DOUBLE, id STRING, {EVENT_TIME}"
    run_sql({"events": events}, "id STRING, `seconds` DOUBLE", QUERY)
