"""The figures of starts as Markdown."""

from statistics import geometric_mean

from benchmarks.report import mebibytes, table
from benchmarks.starts.measure import SERVED, Figures
from benchmarks.starts.sharing import PROCESSES, Sharing
from benchmarks.starts.timing import Starts

_TARGETS = {"cold ÷ ORT": 5.0, "warm ÷ ORT": 0.8, "memory ÷ ORT": 1.0}
_FIRST_COMMAND_TARGET, _COPIES_TARGET = 1.5, 1.5


def markdown(figures: Figures) -> str:
    return "\n\n".join(
        [
            "Whole processes: `interp run`, and a script that does the same on ONNX Runtime (ORT);"
            f" threads: {figures.threads}; rounds: {figures.rounds}",
            _starts_table(figures.starts),
            f"The README's first command takes {figures.first_command:.2f} s with an empty cache."
            f" The target is under {_FIRST_COMMAND_TARGET} s.",
            *([] if figures.sharing is None else [_sharing_table(figures.sharing)]),
        ]
    )


def _ratios(starts: Starts) -> tuple[float, float, float]:
    return (
        starts.cold / starts.peer,
        starts.warm / starts.peer,
        starts.warm_memory / starts.peer_memory,
    )


def _starts_table(starts: dict[str, Starts]) -> str:
    titles = ["cold", "warm", "ORT", "peak memory, warm", "ORT's"]
    rows = [
        [
            name,
            *map("{:.2f} s".format, (each.cold, each.warm, each.peer)),
            *map(mebibytes, (each.warm_memory, each.peer_memory)),
            *map("{:.2f}".format, _ratios(each)),
        ]
        for name, each in starts.items()
    ]
    means = map(geometric_mean, zip(*map(_ratios, starts.values()), strict=True))
    blanks = [""] * len(titles)
    rows.append(["geometric mean", *blanks, *map("{:.2f}".format, means)])
    rows.append(["target, at most", *blanks, *map("{:.2f}".format, _TARGETS.values())])
    return table(["model", *titles, *_TARGETS], rows)


def _sharing_table(sharing: dict[str, Sharing]) -> str:
    if not sharing:
        return "The memory that processes share is not measured: this system reports no PSS."
    titles = [
        f"{PROCESSES} processes that serve {SERVED}",
        "sum of PSS",
        "the same for digits",
        "difference, in copies of the model's file",
    ]
    rows = [
        [title, mebibytes(each.pss), mebibytes(each.baseline), f"{each.copies:.2f}"]
        for title, each in sharing.items()
    ]
    return table(titles, [*rows, ["target, under", "", "", f"{_COPIES_TARGET:.2f}"]])
