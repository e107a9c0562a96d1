"""Models for the page, and the data that a page holds."""

import json
import re

import interp
from tests.helpers import normal, parse_model

HOSTILE = "</script><b>"
SCOPED = """g (float[2,4] x) => (y) {
    ["/net/a/fc"] p = MatMul(x, w) ["/net/a/act"] q = Relu(p)
    ["/net/b/fc"] r = MatMul(q, v) ["/net/b/leak"] s = LeakyRelu<alpha=0.25>(r)
    [odd] y = Neg(s)
}"""


def scoped_model():
    proto = parse_model(SCOPED, w=normal(4, 8), v=normal(8, 3))
    proto.graph.node[-1].name = HOSTILE
    return interp.load(proto)


def chain(length):
    """Nodes without names, with a residual connection around each three."""
    blocks = (
        f"a{i} = Relu(x{i}) b{i} = Neg(a{i}) x{i + 1} = Add(b{i}, x{i})" for i in range(length // 3)
    )
    return interp.load(parse_model(f"g (float[2] x0) => (x{length // 3}) {{ {' '.join(blocks)} }}"))


def document_of(path):
    text = path.read_text(encoding="utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])
