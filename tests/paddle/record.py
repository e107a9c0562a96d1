"""Record the cases under `cases/` from real Paddle, so that the tests need none.

Each version of Paddle needs an environment of its own:

    uv venv paddle2 && uv pip install --python paddle2 paddlepaddle==2.6.2 "numpy<2" setuptools
    uv venv paddle3 && uv pip install --python paddle3 paddlepaddle==3.3.1 setuptools

Then, in the root of the repository, with each of the two:

    paddle2/bin/python -m tests.paddle.record [FAMILY ...] [--match PATTERN]
"""

import argparse
import importlib
import multiprocessing
import pkgutil
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import paddle
from paddle.base.proto import framework_pb2

from tests.paddle import cases
from tests.paddle.archives import (
    FORMATS,
    Datum,
    Recording,
    archive_path,
    read_archive,
    write_archive,
)

VERSION = paddle.__version__


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", help="modules under cases/; by default, all")
    parser.add_argument(
        "--match", default="", help="record these cases and new ones; keep the rest"
    )
    arguments = parser.parse_args()
    if VERSION not in FORMATS:
        parser.error(f"this is Paddle {VERSION}, and cases are recorded from {', '.join(FORMATS)}")
    warnings.simplefilter("ignore")
    families = arguments.families or [found.name for found in pkgutil.iter_modules(cases.__path__)]
    return int(sum(record_family(family, arguments.match) for family in families) > 0)


def record_family(family, pattern):
    """Rewrite a family's archive, and return the number of cases that Paddle failed on."""
    table = importlib.import_module(f"{cases.__name__}.{family}").CASES
    wanted = {name: case for name, case in table.items() if case.only in (None, VERSION)}
    path = archive_path(family, VERSION)
    earlier = read_archive(path) if path.exists() else {}
    recordings = {}
    for name, case in wanted.items():
        is_kept = name in earlier and not re.search(pattern, name)
        result = earlier[name] if is_kept else record_in_child(case)
        if isinstance(result, Recording):
            recordings[name] = result._replace(options=case.options)
        else:
            print(f"FAILED {family}/{name}: {result}", flush=True)
    if recordings:
        write_archive(path, recordings)
    print(f"{path.name}: {len(recordings)} of {len(wanted)} cases", flush=True)
    return len(wanted) - len(recordings)


def record_in_child(case):
    """A recording, or why there is none. A fork survives an abort, and starts with fresh names."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        try:
            sender.send(record(case))
        except Exception as error:
            sender.send(f"{type(error).__name__}: {' '.join(str(error).split())[-400:]}")

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return "Paddle aborted"
    finally:
        child.join()


def record(case):
    paddle.seed(0)
    with tempfile.TemporaryDirectory() as name:
        prefix = f"{name}/model"
        (export_layer if case.is_layer else export_program)(case, prefix)
        files = [Path(f"{prefix}.{suffix}") for suffix in (FORMATS[VERSION], "pdiparams")]
        files[0].write_bytes(without_call_stacks(files[0]))
        model = {file.name: file.read_bytes() for file in files if file.exists()}
        if case.twin:
            with paddle.static.program_guard(paddle.static.Program()):
                export_program(case._replace(build=case.twin), prefix)
        return Recording(model, [run(prefix, inputs) for inputs in case.runs], case.options)


def export_program(case, prefix):
    paddle.enable_static()
    variables = [
        paddle.static.data(f"x{index}", x.declared, x.array.dtype.name, lod_level=len(x.lod))
        for index, x in enumerate(case.runs[0])
    ]
    results = flattened(case.build(*variables))
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    paddle.static.save_inference_model(prefix, variables, results, executor)


def export_layer(case, prefix):
    network = case.build()
    network.eval()
    specifications = [
        paddle.static.InputSpec(x.declared, x.array.dtype.name, f"x{index}")
        for index, x in enumerate(case.runs[0])
    ]
    paddle.jit.save(network, prefix, input_spec=specifications)
    paddle.enable_static()


def flattened(results):
    if isinstance(results, list | tuple):
        return [variable for item in results for variable in flattened(item)]
    return [] if results is None else [results]


def without_call_stacks(path):
    """The call stacks are most of a file, and name the folders of the machine that wrote it."""
    content = path.read_bytes()
    if path.suffix == ".pdmodel":
        program = framework_pb2.ProgramDesc.FromString(content)
        for op in (op for block in program.blocks for op in block.ops):
            kept = sorted((a for a in op.attrs if a.name != "op_callstack"), key=lambda a: a.name)
            del op.attrs[:]
            op.attrs.extend(kept)
        program.op_version_map.pair.sort(key=lambda pair: pair.op_name)
        content = program.SerializeToString()
    if re.search(rb"\.py\b", content):
        raise ValueError("the exported model still names a source file")
    return content


def run(prefix, inputs):
    """What the exported files compute, as opposed to the program that they came from."""
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, names, targets = paddle.static.load_inference_model(prefix, executor)
    fed = [Datum(f"x{i}", x.array, x.lod) for i, x in enumerate(inputs) if f"x{i}" in names]
    feed = {datum.name: with_lod(datum) for datum in fed}
    results = executor.run(program, feed=feed, fetch_list=targets, return_numpy=False)
    return fed, [Datum("", np.array(result), result.lod()) for result in results]


def with_lod(datum):
    if not datum.lod:
        return datum.array
    lengths = [np.diff(offsets).tolist() for offsets in datum.lod]
    return paddle.base.create_lod_tensor(datum.array, lengths, paddle.CPUPlace())


if __name__ == "__main__":
    sys.exit(main())
