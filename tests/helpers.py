"""Small ONNX models for tests, and the checks that every operator gets."""

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

import interp
from interp.ir.dims import evaluate, is_data_dependent, symbols_of

OPSET = 23


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def parse_model(graph_text, opset=OPSET, **constants):
    """A model from ONNX's text syntax, with `constants` as its initializers."""
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3'
    model = onnx.parser.parse_model(f"<ir_version: 11, opset_import: [{imports}]> {graph_text}")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    return model


def node_model(op, inputs, *, opset=None, outputs=1, constants=(), symbolic=False, **attributes):
    """A model of one node, and its feeds. `op` is `Name` or `domain::Name`.

    An input that is None is left out. Those whose index is in `constants` become initializers.
    """
    domain, _, name = op.rpartition("::")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = {i: x for i, x in enumerate(inputs) if x is not None}
    feeds = {names[i]: x for i, x in given.items() if i not in constants}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        name,
        [_declare(key, x, symbolic) for key, x in feeds.items()],
        [helper.make_empty_tensor_value_info(result) for result in results],
        [numpy_helper.from_array(x, names[i]) for i, x in given.items() if i in constants],
    )
    opsets = {"": OPSET, domain: opset or (1 if domain else OPSET)}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=11), feeds


def _declare(name, x, symbolic):
    shape = [f"{name}_{axis}" for axis in range(x.ndim)] if symbolic else x.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def run_model(proto, feeds, *, rtol=1e-4, atol=1e-5):
    """The definitions' outputs, once the optimised run and shape inference agree with them."""
    plain = interp.load(proto, optimize=False)
    expected = plain.run(feeds)
    for name, actual in interp.load(proto).run(feeds).items():
        assert_close(actual, expected[name], rtol=rtol, atol=atol)
    sizes = {}
    for info in plain.inputs:
        if info.shape:
            sizes.update(zip(map(str, info.shape), np.shape(feeds[info.name]), strict=True))
    _assert_inferred(plain.infer_shapes(feeds), expected, {})
    if 0 not in sizes.values():
        _assert_inferred(plain.infer_shapes(), expected, sizes)
    return list(expected.values())


def _assert_inferred(inferred, results, sizes):
    for name, result in results.items():
        info = inferred[name]
        assert info.dtype is None or info.dtype == result.dtype, info
        if info.shape is not None:
            assert len(info.shape) == result.ndim, (info, result.shape)
            for dim, size in zip(info.shape, result.shape, strict=True):
                if not any(map(is_data_dependent, symbols_of([dim]))):
                    assert evaluate(dim, sizes) == size, (info, result.shape)


def run_node(op, *inputs, rtol=1e-4, atol=1e-5, **options):
    """One node's result, or the list of them if there are several `outputs`.

    It is computed with fixed shapes, and again with a first input of symbolic shape and constants
    for the others, as real models have it. Both must agree.
    """
    results = run_model(*node_model(op, inputs, **options), rtol=rtol, atol=atol)
    options |= {"symbolic": True, "constants": options.get("constants", range(1, len(inputs)))}
    again = run_model(*node_model(op, inputs, **options), rtol=rtol, atol=atol)
    assert_close(again, results, rtol=rtol, atol=atol)
    return results if len(results) > 1 else results[0]


def ort_model(proto, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def ort_node(op, *inputs, **options):
    """ONNX Runtime's answer to the arguments of `run_node`."""
    results = ort_model(*node_model(op, inputs, **options))
    return results if len(results) > 1 else results[0]


def reference_node(op, *inputs, **options):
    """The answer of ONNX's reference evaluator to the arguments of `run_node`."""
    from onnx.reference import ReferenceEvaluator

    proto, feeds = node_model(op, inputs, **options)
    results = ReferenceEvaluator(proto).run(None, feeds)
    return results if len(results) > 1 else results[0]


def assert_close(actual, expected, *, rtol=1e-4, atol=1e-5):
    """Equal dtypes and shapes; floats within the tolerances, all else exactly."""
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for a, e in zip(actual, expected, strict=True):
            assert_close(a, e, rtol=rtol, atol=atol)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        values = (np.array([each[key] for key in expected]) for each in (actual, expected))
        assert_close(*values, rtol=rtol, atol=atol)
    elif not isinstance(expected, np.ndarray):
        assert actual == expected
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name or expected.dtype.kind == "c":
            wide = np.complex128 if expected.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)
