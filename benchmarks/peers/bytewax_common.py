"""Source, sink and launcher for the Bytewax programs.

BATCH      lines per source batch (default 10,000)
SNAPSHOTS  seconds between recovery snapshots (default: recovery off)
PROCESSES  size of the cluster, on loopback (default 1)
"""

import os
import socket
import subprocess
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import bytewax.operators as op
import msgspec
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run(struct, key, logic):
    """Run logic(stream of (key, event)) -> stream of (key, dict) from DATADIR to OUTFILE."""
    datadir, outfile = sys.argv[1:]
    decode, encode = msgspec.json.Decoder(struct).decode, msgspec.json.Encoder().encode
    source = FileSource(Path(datadir, "events.jsonl"), int(os.environ.get("BATCH", 10_000)))
    Path(outfile).touch()  # the sink opens it only once it has something to write
    flow = Dataflow("bench")
    lines = op.input("read", flow, source)
    keyed = op.flat_map_batch("decode", lines, lambda ls: [(key(e), e) for e in map(decode, ls)])
    text = op.flat_map_batch(
        "encode", logic(keyed), lambda rows: [("", encode(row).decode()) for _, row in rows]
    )
    op.output("write", text, FileSink(Path(outfile)))

    if cluster := os.environ.get("CLUSTER"):
        cli_main(flow, process_id=int(os.environ["MEMBER"]), addresses=cluster.split(";"))
    elif (count := int(os.environ.get("PROCESSES", 1))) > 1:
        env = {**os.environ, "CLUSTER": ";".join(free_address() for _ in range(count))}
        members = [
            subprocess.Popen([sys.executable, *sys.argv], env={**env, "MEMBER": str(i)})
            for i in range(count)
        ]
        statuses = [member.wait() for member in members]
        sys.exit(any(statuses))
    elif seconds := os.environ.get("SNAPSHOTS"):
        with tempfile.TemporaryDirectory() as db:
            init_db_dir(Path(db), 1)
            interval = timedelta(seconds=float(seconds))
            cli_main(flow, epoch_interval=interval, recovery_config=RecoveryConfig(Path(db)))
    else:
        cli_main(flow)
