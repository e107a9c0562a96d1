"""`python -m benchmarks.scaling`: how interp's time follows threads and batch size."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

import interp
from benchmarks.report import table
from benchmarks.workloads import WORKLOADS
from interp.runtime.backend import Settings
from interp.runtime.recording import Recording, recording
from models.inputs import Feeds, images, sentences

_LONG = ("resnet50", "minilm-8x128", "minilm-int8-8x128", "ocr-det", "ocr-rec", "piper", "vit")
_BATCHED: dict[str, Callable[[int], Feeds]] = {
    "resnet50": images,
    "minilm-8x128": lambda times: sentences(8 * times, 128),
}
_MANY_CORES = 16


def in_turns(calls: Sequence[Callable[[], object]], rounds: int = 7) -> list[float]:
    """The median time of each, after a first call."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(1 + rounds):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [median(own[1:]) for own in times]


def _with_threads(model: interp.Model, threads: int) -> interp.Model:
    return interp.Model(model.source, **Settings(threads=threads)._asdict())


def _recorded(model: interp.Model, feeds: Feeds) -> Recording:
    model.run(feeds)
    with recording() as made:
        model.run(feeds)
    return made


def _threads_row(name: str) -> list[str]:
    """Steps are weighted by their time, since a step of one task matters only if it is long."""
    model, feeds = interp.load(WORKLOADS[name].model()), WORKLOADS[name].first()
    one, two, many = (_with_threads(model, count) for count in (1, 2, _MANY_CORES))
    alone, paired, crowded = in_turns([partial(each.run, feeds) for each in (one, two, many)])
    steps = _recorded(many, feeds).steps
    total = sum(step.seconds for step in steps)
    split = sum(step.seconds for step in steps if step.tasks >= _MANY_CORES) / total
    tasks = sum(step.seconds * step.tasks for step in steps) / total
    figures = f"{alone / paired:.2f}×", f"{crowded / paired:.2f}×", f"{tasks:.0f}", f"{split:.0%}"
    return [name, *figures]


def _batch_row(name: str) -> list[str]:
    model = interp.load(WORKLOADS[name].model(), threads=2)
    feeds = [_BATCHED[name](times) for times in (1, 10)]
    small, large = in_turns([partial(model.run, each) for each in feeds], rounds=5)
    little, much = (_recorded(model, each).peak_memory for each in feeds)
    return [name, f"{large / small:.1f}×", f"{much / little:.1f}×"]


def main() -> None:
    titles = [
        "workload",
        "speed on two threads against one",
        f"time on {_MANY_CORES} threads against two",
        f"tasks in a step, for {_MANY_CORES} threads",
        f"time in steps of {_MANY_CORES} tasks or more",
    ]
    print(table(titles, map(_threads_row, _LONG)), end="\n\n")
    titles = ["workload", "time of 10× the batch", "its activation memory"]
    print(table(titles, map(_batch_row, _BATCHED)))


if __name__ == "__main__":
    main()
