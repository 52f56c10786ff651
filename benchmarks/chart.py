"""Draws the rates that run.py has measured."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

_TITLES = {
    "cycle": "Sessions",
    "sequence": "A timed sequence",
    "window": "A sliding window",
    "filters": "100,000 rules",
}
_COLOURS = {"correlator": "#1f6feb", "Bytewax": "#8b949e", "Flink SQL": "#c9d1d9"}


def draw(rates: dict[str, dict[str, float]], path: Path) -> None:
    """`rates` has events a second, by system and then by workload."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=(7, 3), layout="constrained")
        axes, height = figure.subplots(), 0.8 / len(rates)
        for number, (system, own) in enumerate(rates.items()):
            rows = [row - 0.4 + (number + 0.5) * height for row in range(len(own))]
            thousands = [rate / 1000 for rate in own.values()]
            bars = axes.barh(rows, thousands, height, color=_COLOURS[system], label=system)
            axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        workloads = rates["correlator"]
        axes.set_yticks(range(len(workloads)), [_TITLES[name] for name in workloads])
        axes.set(xticks=[], xlabel="Thousands of events a second")
        axes.invert_yaxis()
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right")
        figure.savefig(path, metadata={"Date": None, "Creator": None})
