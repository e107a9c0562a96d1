"""Sorting, extremes and running totals."""

import paddle

from tests.paddle.tables import case, given, integers, legacy, normal

CUBE, TIED = normal(-2, 4, -5, seed=1), given([[1, 3, 3, 0, 0], [2, 2, 2, 2, 2]], free=[0])
EXTREMES = [paddle.argmax, paddle.argmin]

CASES = {
    "top_k": case(lambda x: [paddle.topk(x, 2), paddle.topk(x, 3, 1, largest=False)], CUBE),
    "top_k_tensor": case(paddle.topk, CUBE, given([3], "int32")),
    "top_k_v1": legacy("top_k", {"X": CUBE}, "Out Indices", k=2),
    "argsort": case(
        lambda x: [paddle.argsort(x), paddle.argsort(x, 1, descending=True), paddle.sort(x, 0)],
        CUBE,
    ),
    "argsort_ties": case(lambda x: [paddle.argsort(x), paddle.argsort(x, descending=True)], TIED),
    "extremes": case(
        lambda x: [[find(x, 1), find(x, -1, True, "int32")] for find in EXTREMES], CUBE
    ),
    "extremes_of_all": case(
        lambda x: [[find(x), find(x, keepdim=True)] for find in EXTREMES], CUBE
    ),
    "extremes_of_ties": case(lambda x: [find(x, 1) for find in EXTREMES], TIED),
    "extreme_of_a_vector": case(lambda x: paddle.argmax(x, 0), normal(-5)),
    "cumsum": case(lambda x: [paddle.cumsum(x), paddle.cumsum(x, 1), paddle.cumsum(x, -1)], CUBE),
    "cumsum_integers": case(lambda x: paddle.cumsum(x, 1), integers(0, 9, -2, 3, dtype="int32")),
    "cumsum_backwards": legacy("cumsum", {"X": CUBE}, axis=1, exclusive=True, reverse=True),
    "cumprod": case(lambda x: paddle.cumprod(x, 1), CUBE),
}
