"""Small models, and planted faults, for the tests of the debugging tools."""

import numpy as np

import interp
from tests.helpers import normal, parse_model
from tests.paddle.archives import archive_path, read_archive

LAYERS = """g (float[n,4] x) => (float[n,3] y) {
    [first] h = MatMul(x, w1)
    [shift] s = Add(h, b1)
    [rectify] r = Relu(s)
    [second] m = MatMul(r, w2)
    [squash] y = Tanh(m)
}"""
WEIGHTS = {"w1": normal(4, 6), "b1": normal(6), "w2": normal(6, 3) / 4}
X = {"x": normal(5, 4)}

COUNTDOWN = """g (float[2] x, int64 trips) => (float[2] y, float[t,2] all) {
    [loop] last, all = Loop(trips, , x) <body =
    b (int64 i, bool c, float[2] v) => (bool d, float[2] w, float[2] root) {
        [keep] d = Identity(c)
        [lower] w = Sub(v, step)
        [root] root = Sqrt(w)
    }>
    [double] y = Add(last, last)
}"""


def load(text, *, opset=23, optimize=True, **constants):
    return interp.load(parse_model(text, opset, **constants), threads=1, optimize=optimize)


def layers(text=LAYERS, **changes):
    return load(text, **WEIGHTS | changes)


def countdown(step=1, text=COUNTDOWN):
    return load(text, step=np.array(step, np.float32))


def planted(array, index, value):
    copy = array.copy()
    copy[index] = value
    return copy


def paddle_case(folder, family, name, version="2.6.2"):
    """A model that Paddle exported, and the inputs of its first recorded run."""
    recording = read_archive(archive_path(family, version))[name]
    given = recording.runs[0][0]
    inputs = {x.name: interp.LoDArray(x.array, x.lod) if x.lod else x.array for x in given}
    return interp.load(recording.write_model(folder), threads=1), inputs
