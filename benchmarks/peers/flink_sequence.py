"""Flink SQL on the JVM, sequence workload: flink_sequence.py DATADIR OUTFILE.

OTHER has to exclude the drop: left as a reluctant wildcard, some alerts report a later tick.
"""

from flink_common import EVENT_TIME, run_sql

QUERY = """
    SELECT symbol, news_time, base, price FROM events MATCH_RECOGNIZE (
        PARTITION BY symbol ORDER BY ts
        MEASURES N.`time` AS news_time, B.price AS base, D.price AS price
        AFTER MATCH SKIP TO NEXT ROW
        PATTERN (N MORE_NEWS* B OTHER* D) WITHIN INTERVAL '5' MINUTE
        DEFINE
            N AS N.type = 'News',
            MORE_NEWS AS MORE_NEWS.type = 'News',
            B AS B.type = 'Tick',
            OTHER AS OTHER.type = 'News' OR 100 * OTHER.price > 95 * B.price,
            D AS D.type = 'Tick' AND 100 * D.price <= 95 * B.price)
"""

if __name__ == "__main__":
    events = f"type STRING, `time` DOUBLE, symbol STRING, price BIGINT, {EVENT_TIME}"
    output = "symbol STRING, news_time DOUBLE, base BIGINT, price BIGINT"
    run_sql({"events": events}, output, QUERY)
