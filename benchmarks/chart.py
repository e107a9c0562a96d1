"""Each engine's time against the reference's, as bars."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.report import Record

_COLOURS = {"interp": "#1f6fd0", "openvino": "#b9bfc7"}


def draw(records: list[Record], path: Path) -> None:
    shown = [each for each in records if each["ratio"] and each["engine"] in _COLOURS]
    rows = list(dict.fromkeys(each["workload"] for each in shown))
    figure = Figure(figsize=(7, 0.9 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for index, (engine, colour) in enumerate(_COLOURS.items()):
        own = [each for each in shown if each["engine"] == engine]
        places = [rows.index(each["workload"]) + 0.4 * index - 0.2 for each in own]
        bars = axes.barh(places, [each["ratio"] for each in own], 0.38, color=colour, label=engine)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel("time, where ONNX Runtime takes 1 (shorter is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
