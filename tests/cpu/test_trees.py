"""Tree ensembles."""

import numpy as np

from tests.cpu.native import check
from tests.cpu.sketch import Sketch, seeded
from tests.helpers import node_model
from tests.ops.test_ml_trees import CLASSIFIER, ENSEMBLE, REGRESSOR, ensemble, full_trees


def _features(s, dtypes):
    dtype = s.choice(dtypes)
    values = [-1, 0, 1, 2] + [np.nan, np.inf] * (np.dtype(dtype).kind == "f")
    shape = s.choice([(3,), (0, 3), (1, 3), (50, 4), (700, 3)])
    return np.random.default_rng(s.getrandbits(32)).choice(values, shape).astype(dtype)


@seeded()
def test_named_trees(seed):
    s, rng = Sketch(seed), np.random.default_rng(seed)
    if s.random() < 0.3:
        op, options = CLASSIFIER, {"outputs": 2, "classlabels_int64s": [7, 8, 9]}
        options |= full_trees(rng, "class", 3)
    else:  # The third target gets no votes.
        op, options = REGRESSOR, full_trees(rng, "target", 2) | {"n_targets": 3}
        options["aggregate_function"] = s.choice(["SUM", "AVERAGE", "MIN", "MAX"])
    x = _features(s, [np.float32, np.float64, np.int32, np.int64])
    check(*node_model(op, [x], opset=3, **options), rtol=0, atol=0)


@seeded(0.5)
def test_trees_with_sets(seed):
    s = Sketch(seed)
    x = _features(s, [np.float16, np.float32, np.float64])
    roots = s.choices(range(3), k=s.choice([1, 2, 300]))
    options = ensemble(x.dtype, aggregate_function=s.randrange(4), tree_roots=roots)
    check(*node_model(ENSEMBLE, [x], **options), rtol=0, atol=0)
