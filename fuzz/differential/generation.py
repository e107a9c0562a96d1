"""From a seed to a case."""

import numpy as np

from fuzz.differential.anchors import ANCHORS
from fuzz.differential.cases import Case
from fuzz.differential.sketch import Sketch
from fuzz.differential.steps import ENDINGS, continued


@np.errstate(all="ignore")
def random_case(seed: int) -> Case:
    """Draw an anchor, up to three steps and an ending. A value on the way may be an output too."""
    s = Sketch(seed)
    anchor = s.weighted(ANCHORS)
    chain = [anchor(s)]
    for _ in range(s.choice((0, 0, 1, 1, 1, 2, 3))):
        chain.append(continued(s, chain[-1]))
    outputs = [s.choice(chain)] * s.one_in(5) + [s.weighted(ENDINGS)(s, chain[-1])]
    return Case(
        f"{anchor.__name__.replace('_', ' ')} in {s.dtype.name}",
        tuple(s.nodes),
        s.feeds,
        s.constants,
        tuple(dict.fromkeys(outputs)),
        is_symbolic=s.one_in(5),
        threads=1 + s.one_in(12),
    ).pruned()
