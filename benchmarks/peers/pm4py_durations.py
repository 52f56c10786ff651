"""Case durations from an XES log with pm4py: LOG OUTPUT."""

import sys

import pm4py

log = pm4py.read_xes(sys.argv[1], show_progress_bar=False)
times = log.groupby("case:concept:name")["time:timestamp"]
seconds = (times.max() - times.min()).dt.total_seconds()
rows = seconds.rename("seconds").rename_axis("case").reset_index()
rows.to_json(sys.argv[2], orient="records", lines=True)
