"""Single operators on large tensors, against the speed at which this machine copies memory.

Run `python -m benchmarks.operators`. A rate counts each byte that must be read or written once.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import interp
from interp.backends.cpu.target import usable_cores

_SIDE = 512
_AXES = ("the first", "a middle", "the last")
_UNSTACKED = (*((axis, 4) for axis in range(3)), (2, 32))
"""Axes, and their lengths."""


class Case(NamedTuple):
    name: str
    run: Callable[[], dict[str, Any]]
    read: int
    """The bytes of the inputs that it needs."""


class Result(NamedTuple):
    name: str
    seconds: float
    rate: float
    copy_rate: float
    """In bytes per second, from copies that took turns with the operator."""


def _cases(x: NDArray[np.float32], threads: int) -> Iterator[Case]:
    def model(function: Callable[..., Any], **feeds: NDArray[np.float32]) -> interp.Model:
        types = {name: (array.dtype, array.shape) for name, array in feeds.items()}
        return interp.build(function, types, threads=threads)

    for axis, place in enumerate(_AXES):
        total = model(partial(_sum, axis=axis), x=x)
        yield Case(f"sum along {place} axis", partial(total.run, {"x": x}), x.nbytes)
        seed = np.ascontiguousarray(x.take(0, axis))
        gradient = partial(total.backward, {"x": x}, {"output": seed}, ["x"])
        yield Case(f"gradient of the sum along {place} axis", gradient, seed.nbytes)
    for axis, place in enumerate(_AXES):
        feeds = {"x": x, "y": np.ones(x.shape[axis], np.float32)}
        add = model(partial(_add, axis=axis), **feeds)
        yield Case(f"add, broadcast along {place} axis", partial(add.run, feeds), x.nbytes)
    for axis, count in _UNSTACKED:
        shape = [-1, _SIDE]
        shape.insert(axis, count)
        stacked = x.reshape(shape)
        unstack = model(partial(_unstack, axis=axis), x=stacked)
        name = f"unstack into {count} along {_AXES[axis]} axis"
        yield Case(name, partial(unstack.run, {"x": stacked}), x.nbytes)


def _sum(x: interp.Tensor, axis: int) -> interp.Tensor:
    return x.sum(axis)


def _add(x: interp.Tensor, y: interp.Tensor, axis: int) -> interp.Tensor:
    return x + y.reshape(*y.shape, *[1] * (x.rank - 1 - axis))


def _unstack(x: interp.Tensor, axis: int) -> dict[str, interp.Tensor]:
    count = x.shape[axis]
    assert isinstance(count, int)
    return {f"y{i}": x.narrow(axis, i, i + 1).squeeze(axis) for i in range(count)}


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(threads: int, megabytes: int = 256, rounds: int = 5) -> Iterator[Result]:
    """The copy is the faster of the C library's and interp's own, on as many threads.

    The library's bypasses the caches only above a size that depends on the machine.
    """
    x = np.ones((max((megabytes << 20) // (4 * _SIDE**2), 1), _SIDE, _SIDE), np.float32)
    targets, sources = (np.array_split(each.ravel(), threads) for each in (x.copy(), x))
    reshaping = interp.build(lambda x: x.reshape(-1), {"x": (x.dtype, x.shape)}, threads=threads)
    with ThreadPoolExecutor(threads) as pool:

        def copy() -> None:
            list(pool.map(np.copyto, targets, sources))

        for name, run, read in _cases(x, threads):
            moved = read + sum(result.nbytes for result in run().values())
            runs: list[Callable[[], object]] = [run, copy, partial(reshaping.run, {"x": x})]
            own, *copying = np.min([[*map(_seconds, runs)] for _ in range(rounds)], axis=0)
            yield Result(name, own, moved / own, 2 * x.nbytes / min(copying))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--megabytes", type=int, default=256, help="the size of the large tensor")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| operator | ms | GB/s | copy, GB/s | share of the copy |\n|---|--:|--:|--:|--:|")
    for name, seconds, rate, copy_rate in measure(**vars(options)):
        figures = f"{seconds * 1e3:.1f} | {rate / 1e9:.1f} | {copy_rate / 1e9:.1f}"
        print(f"| {name} | {figures} | {rate / copy_rate:.0%} |", flush=True)


if __name__ == "__main__":
    main()
