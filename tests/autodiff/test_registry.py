"""Every operator's gradient, against finite differences."""

from collections import defaultdict
from functools import cache

import onnx
import pytest

import interp
from interp.autodiff.reverse import has_gradient
from interp.ops.random.base import Random
from interp.ops.registry import all_operators, qualified_name
from interp.tools.conformance.check import checked_inputs, differentiable
from interp.tools.conformance.onnx_data import fed_inputs, read_values
from interp.tools.conformance.runner import select_cases
from interp.tools.gradients.gradcheck import check_gradients
from tests.autodiff.examples import GRAPHS, NODES, X, Y
from tests.helpers import parse_model

WITHOUT_FLOATS = {
    "ai.onnx.ml": "CastMap DictVectorizer ZipMap",
    "com.microsoft": """QuantizeLinear QLinearAdd QLinearAveragePool QLinearConcat QLinearMul
        QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QLinearWhere
        Tokenizer""",
    "interp": "Dims",
    "paddle": "reduce_all reduce_any",
}
"""Those that take or give no tensor of floats, where no schema of ONNX's says so."""


def takes_and_gives_floats(cls):
    if cls.name in WITHOUT_FLOATS.get(cls.domain, "").split():
        return False
    if not onnx.defs.has(cls.name, cls.domain):
        return True
    schema = onnx.defs.get_schema(cls.name, domain=cls.domain)
    floats = "tensor(float)", "tensor(double)", "tensor(float16)"
    return all(
        any(kind in type_ for parameter in side for type_ in parameter.types for kind in floats)
        for side in (schema.inputs, schema.outputs)
    )


def onnx_cases():
    for case in differentiable(select_cases(pattern="^(?!.*_expanded)")):
        proto = onnx.load(case.model)
        feeds = read_values(case.data_sets()[0], "input", fed_inputs(proto.graph))
        yield case.name, interp.load(proto), feeds, checked_inputs(proto, feeds)


def own_cases():
    for index, example in enumerate(NODES):
        yield f"example {index}", *example.model(), None
    for text in GRAPHS:
        yield text.split()[0], interp.load(parse_model(text)), {"x": X, "y": Y}, None


@cache
def examples():
    """By the operators that they are loaded as, so an old opset counts for what replaces it."""
    found = defaultdict(list)
    for name, model, *arguments in (*onnx_cases(), *own_cases()):
        nodes = model.source.graph.nodes
        for key in {qualified_name(node.op.domain, node.op.name) for node in nodes}:
            found[key].append((name, (model, *arguments)))
    return found


def failures(model, feeds, wrt):
    """One float32 operator drifts less than a deep model: the most is 1 - tanh² near saturation."""
    narrow = any(
        getattr(x, "itemsize", 4) == 2 for x in (*feeds.values(), *model.run(feeds).values())
    )
    report = check_gradients(model, feeds, wrt=wrt)
    return [
        str(f) for f in report.findings if not f.passed or (not narrow and (f.drift or 0) > 1e-3)
    ]


@pytest.mark.parametrize(
    "key", [k for k, cls in all_operators().items() if takes_and_gives_floats(cls)]
)
def test_the_gradient_agrees_with_finite_differences(key):
    cls = all_operators()[key]
    if cls.defines("grad") or not (cls.piecewise_constant or issubclass(cls, Random)):
        assert has_gradient(cls), "it needs a rule, an expansion or piecewise_constant"
        assert examples()[key], "it needs an entry in examples.py"
    found = {name: failures(*arguments) for name, arguments in examples()[key]}
    assert not {name: failed for name, failed in found.items() if failed}
