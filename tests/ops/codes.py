"""Random quantised tensors."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

fewer_examples = settings(max_examples=settings().max_examples // 3)
"""For operators whose long expansions make each example slow."""

BYTES = (np.uint8, np.int8)
FACTOR_TYPES = st.sampled_from([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
SEEDS = st.integers(0, 2**16).map(np.random.default_rng)


def codes(rng, dtype, *shape, weights=False):
    """Weights keep to 7 bits, since ONNX Runtime saturates sums of wider ones on some CPUs."""
    limits, shrink = np.iinfo(dtype), 2 if weights else 1
    return np.array(rng.integers(limits.min // shrink, limits.max // shrink + 1, shape), dtype)


def scales(rng, *shape):
    return np.array(rng.uniform(0.01, 0.1, shape), np.float32)
