"""Products other than matmul."""

import paddle

from tests.paddle.tables import case, normal

A, B = normal(-2, 3, 4), normal(-2, 4, 2)

CASES = {
    "bmm": case(paddle.bmm, A, B),
    "dot": case(lambda a: [paddle.dot(a, a), paddle.dot(a[0], a[1])], normal(-2, 4)),
    "addmm": case(
        lambda c, a, b: paddle.addmm(c, a, b, 0.5, 2.0), normal(3, 2), normal(3, 4), normal(4, 2)
    ),
    "einsum": case(
        lambda a, b: [
            paddle.einsum("bij,bjk->bik", a, b),
            paddle.einsum("...ij,...jk", a, b),
            paddle.einsum("bij->jb", a),
            paddle.einsum("bij,bjk->", a, b),
        ],
        A,
        B,
    ),
}
