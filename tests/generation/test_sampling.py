"""The sampler, against the plain statement of each step."""

import numpy as np
import pytest

import interp
from interp.tools.generation.sampling import Sampler, Sampling
from tests.helpers import f32, normal

DRAWS = 1000


def probabilities(logits, seen, temperature, top_k, top_p, penalty):
    scores = logits.astype(float)
    scores[seen] = [x * penalty if x < 0 else x / penalty for x in scores[seen]]
    scores /= temperature
    if top_k:
        scores[scores < np.sort(scores)[::-1][:top_k][-1]] = -np.inf
    shares = np.exp(scores - scores.max())
    order = shares.argsort()
    shares[order[:-1][(shares[order].cumsum() / shares.sum())[:-1] <= 1 - top_p]] = 0
    return shares / shares.sum()


def choose(logits, sampling, seen=(), point=0.5):
    sampler = Sampler(sampling, seen, None)
    sampler._random = lambda: point
    return sampler.choose(logits.copy())


@pytest.mark.parametrize("size", [7, 5003])
@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(),
        Sampling(0.6, repetition_penalty=1.7),
        Sampling(2.0, top_k=5),
        Sampling(top_k=1),
        Sampling(top_k=700),
        Sampling(0.8, top_p=0.8),
        Sampling(top_p=0.0),
        Sampling(1.5, 40, 0.7, 0.8),
    ],
    ids=str,
)
def test_evenly_spaced_draws_give_each_token_its_share(size, sampling):
    logits = 4 * normal(size)
    logits[-1], logits[1] = logits.max() - 0.5, -np.inf
    seen = [int(logits.argmax()), 2, 3]
    points = (np.arange(DRAWS) + 0.5) / DRAWS
    counts = np.bincount([choose(logits, sampling, seen, point) for point in points], None, size)
    expected = probabilities(logits, seen, *sampling)
    assert abs(counts - DRAWS * expected).max() <= 1.01
    assert not counts[expected == 0].any()


def test_top_k_keeps_ties():
    chosen = {choose(f32([1, 2, 0, 2, 2]), Sampling(top_k=2), point=p) for p in (0, 0.5, 0.9)}
    assert chosen == {1, 3, 4}


@pytest.mark.parametrize(
    ("logits", "expected"), [([3, 2, 1], [0, 1, 0]), ([-2, -3, -5], [0, 1, 0])]
)
def test_each_chosen_token_is_penalised_once(logits, expected):
    sampler = Sampler(Sampling(0, repetition_penalty=2), [], None)
    assert [sampler.choose(f32(logits)) for _ in expected] == expected


@pytest.mark.parametrize("size", [9, 5003])
@pytest.mark.parametrize("point", [0, 1 - 2**-53])
@pytest.mark.parametrize(
    "sampling",
    [Sampling(0), Sampling(1e-300), Sampling(1e-30), Sampling(1e30, 3), Sampling(top_p=0.5)],
    ids=str,
)
def test_extreme_logits(size, point, sampling):
    logits = np.full(size, -np.inf, np.float32)
    logits[4] = -3e38
    assert choose(logits, sampling, point=point) == 4
    logits[5] = np.inf
    assert choose(logits, sampling, point=point) == 5
    for place in (0, -1):
        logits = normal(size)
        logits[place] = np.nan
        with pytest.raises(interp.ModelError, match="logits hold NaN"):
            choose(logits, sampling, point=point)
