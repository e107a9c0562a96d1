"""A model that is dropped frees its memory at once, without a call to the collector."""

import gc
import pickle
import weakref
from contextlib import suppress

import numpy as np
import pytest

import interp
from interp.backends.cpu.memory import CpuMemory
from interp.ir.dtypes import FLOAT32
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import TensorType
from interp.onnxruntime import InferenceSession
from interp.ops.elementwise.arithmetic import Neg
from interp.program.view import Buffer
from interp.runtime.plan import Plan
from tests.cpu.sketch import text_model


@pytest.fixture(autouse=True)
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def _used(size):
    proto = text_model(f"float[n, {size}] x", "p = MatMul(x, w); y = Softmax(p)", w=_ones(size))
    model = interp.load(proto)
    for _ in range(2):
        result = model.run({"x": _ones(size)})["y"]
    return model, result


def _ones(size):
    return np.ones((size, size), np.float32)


def test_large_weights_and_their_packed_copies_go():
    model, result = _used(1024)
    packed = [reference for _, reference in model.backend.weights._known.values()]
    references = [weakref.ref(model.find("w").constant), *packed]
    del model
    assert [reference() for reference in references] == [None, None]
    assert (result == 1 / 1024).all()


def test_the_arena_of_a_model_with_small_weights_goes():
    model, _ = _used(8)
    arena = weakref.ref(model.backend.memory._arenas[0])
    del model
    assert arena() is None


def test_dropping_starts_no_collection():
    model, _ = _used(1024)
    phases = []
    gc.callbacks.append(note := lambda phase, _: phases.append(phase))
    del model
    gc.callbacks.remove(note)
    assert phases == []


_BRANCHES = """p = MatMul(x, w); a, unread = Split<axis=1, num_outputs=2>(p); e = Erf(a);
    z = Loop(trips, , e) < body = again (int64 i, bool c, float[n, 4] s)
        => (bool c, float[n, 4] t) { t = Tanh(s) } >;
    i = NonZero(z); k = Cast<to=1>(i); total = ReduceSum(k); y = Add(z, total)"""


def _proto():
    return text_model("float[n, 8] x, int64 trips", _BRANCHES, w=_ones(8))


def _time_out(model, feeds):
    model.run(feeds, timeout=1000)
    with suppress(interp.RunTimeoutError):
        model.run(feeds | {"trips": np.array(2**62)}, timeout=0.01)


def _refuse(model, feeds):
    with suppress(interp.InputError):
        model.run(feeds | {"x": np.ones((2, 3))})


@pytest.mark.parametrize(
    "use",
    [
        lambda model, feeds: [model.run(feeds) for _ in range(2)],
        lambda model, feeds: model.backward(feeds, {"e": np.ones((8, 4))}),
        lambda model, feeds: model.extract(outputs=["e"]).run({"x": feeds["x"]}),
        lambda model, feeds: pickle.loads(pickle.dumps(model)).run(feeds),
        lambda model, feeds: str(interp.inspect(model)),
        lambda model, feeds: InferenceSession(_proto().SerializeToString()).run(None, feeds),
        _refuse,
        _time_out,
    ],
    ids=["run", "backward", "extract", "pickle", "inspect", "session", "an error", "a timeout"],
)
@pytest.mark.parametrize("optimize", [True, False])
def test_no_graph_or_plan_is_left_for_the_collector(use, optimize):
    feeds = {"x": _ones(8), "trips": np.array(2)}
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        use(interp.load(_proto(), optimize=optimize), feeds)
        gc.collect()
        kinds = {type(item) for item in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert not kinds & {Value, Node, Graph, Plan, CpuMemory, Buffer}


def test_an_output_that_nothing_reads_keeps_its_name_and_type():
    node = Node(Neg(), [Value()], [Value("first"), Value()])
    node.outputs[1].name, node.outputs[1].type = "second", TensorType(FLOAT32, [2])
    first, second = node.outputs
    assert (first.name, second.name, second.tensor.shape) == ("first", "second", (2,))
    assert node.outputs == [first, second]
    assert second.producer is node


def test_a_long_chain_goes_without_recursion():
    value = Value()
    first, negate = weakref.ref(value), Neg()
    for _ in range(100_000):
        Node(negate, [value], [value := Value()])
    assert first() is not None
    del value
    assert first() is None
