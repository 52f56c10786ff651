"""Hand-written loop, sequence workload: plain_sequence.py DATADIR OUTFILE."""

import sys
from collections import defaultdict

import msgspec
from common import Market, batches


def main(datadir, outfile):
    encode = msgspec.json.Encoder().encode_lines
    pending = defaultdict(list)  # symbol -> [(news time, base or None)]
    with open(outfile, "wb") as out:
        for batch in batches(f"{datadir}/events.jsonl", Market):
            found = []
            for e in batch:
                if e.type == "News":
                    pending[e.symbol].append((e.time, None))
                elif waiting := pending.get(e.symbol):
                    pending[e.symbol] = keep = []
                    for at, base in waiting:
                        if e.time - at >= 300:
                            continue
                        if base is not None and e.price <= 0.95 * base:
                            found.append(
                                {
                                    "symbol": e.symbol,
                                    "news_time": at,
                                    "base": base,
                                    "price": e.price,
                                }
                            )
                        else:
                            keep.append((at, e.price if base is None else base))
            out.write(encode(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
