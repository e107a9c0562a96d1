"""`python -m benchmarks.serving`: what a process that runs for months needs. Linux only."""

import os
import random
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import interp
from benchmarks.report import table
from models.catalogue import CATALOGUE
from models.inputs import images, sentences, text_lines


def _resident() -> int:
    return os.sysconf("SC_PAGE_SIZE") * int(Path("/proc/self/statm").read_text().split()[1])


def _growth(before: int) -> str:
    return f"{_resident() / before - 1:+.1%} of {before / 2**20:.0f} MiB"


def changing_shapes() -> str:
    """The shapes are far more than a model keeps, and short so that the whole takes minutes."""
    model, sizes = interp.load(CATALOGUE["ocr-cls"].path()), random.Random(0)
    page = text_lines(width=256)["x"]
    for call in range(20_000):
        if call == 1000:
            before = _resident()
        shape = sizes.randint(1, 3), sizes.randint(40, 48), sizes.randint(16, 128)
        model.run({"x": page[: shape[0], :, : shape[1], : shape[2]]})
    return _growth(before)


def loading_and_dropping() -> str:
    """From round 10 on, when the process has loaded its code."""
    for done in range(210):
        if done == 10:
            before = _resident()
        interp.load(CATALOGUE["minilm"].path()).run(sentences())
    return _growth(before)


def idle_workers() -> str:
    model = interp.load(CATALOGUE["minilm"].path(), threads=8)
    model.run(sentences(8, 128))
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(1)
    return f"{time.process_time() - before:.2%} of a core"


def ctrl_c() -> str:
    model, feeds, delay = interp.load(CATALOGUE["resnet50"].path()), images(128), 0.5
    model.run(images(2))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.perf_counter()
    with suppress(KeyboardInterrupt):
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            model.run(feeds)
    return f"{time.perf_counter() - start - delay:.2f} s"


def main() -> None:
    rows = {
        "memory from call 1,000 to call 20,000, with ever-changing shapes": changing_shapes,
        "memory over 200 rounds of loading, running and dropping MiniLM": loading_and_dropping,
        "processor time of 7 idle workers": idle_workers,
        "from Ctrl-C to the end of a run of ResNet-50 on 128 images": ctrl_c,
    }
    print(table(["what", "measured"], [(title, measure()) for title, measure in rows.items()]))


if __name__ == "__main__":
    main()
