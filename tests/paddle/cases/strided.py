"""Slices with steps, and assignment to slices."""

import paddle

from tests.paddle.tables import OLD, case, given, integers, normal

CUBE, OTHER = normal(-3, 4, -5), normal(4, 4, 7)
EVERY = slice(None)


def assigned(x, index, value):
    return paddle.static.setitem(x * 1, index, value)


CASES = {
    "forwards": case(
        lambda x: [
            paddle.strided_slice(x, [0, 2], [0, -4], [9, -1], [2, 2]),
            x[:, 1::2],
            x[1, ::3],
        ],
        CUBE,
        also=[[OTHER]],
    ),
    "backwards": case(
        lambda x: [x[::-1], x[:, 3:0:-2], x[..., -2::-2], x[-1, ::-1], x[..., :-4:-1]],
        CUBE,
        also=[[OTHER]],
    ),
    "backwards_to_minus_one": case(lambda x: paddle.strided_slice(x, [1], [2], [-1], [-1]), CUBE),
    "bounds_list": case(
        lambda x, i: paddle.strided_slice(x, [1, 2], [i, 0], [4, i], [2, 1]),
        CUBE,
        given([1], "int32"),
    ),
    "bounds_tensors": case(
        lambda x, *bounds: paddle.strided_slice(x, [1, 2], *bounds),
        CUBE,
        given([3, 0], "int32"),
        given([0, 4], "int32"),
        given([-1, 2], "int32"),
    ),
    "backwards_from_outside": case(
        lambda x: [x[:, 9::-1], x[:, :-9:-1], x[:, -3:-9:-2], x[:, -9::2]], CUBE
    ),
    "one_element_at_tensor": case(lambda x, i: x[i, ::2], CUBE, given(-2, "int32")),
    "last_element_at_tensor": case(lambda x, i: x[i, ::2], CUBE, given(-1, "int32"), only=OLD),
    "set_number": case(
        lambda x: [
            assigned(x, index, 1.5)
            for index in (1, -1, (EVERY, slice(1, 3)), (..., slice(None, None, 2)), (0, 1, 2))
        ],
        CUBE,
        also=[[OTHER]],
    ),
    "set_backwards": case(
        lambda x, v: assigned(x, (EVERY, slice(None, None, -2)), v), CUBE, normal(2, 1)
    ),
    "set_integers": case(lambda x: assigned(x, (EVERY, 1), 7), integers(0, 5, -2, 3)),
    "set_bools": case(lambda x: paddle.static.setitem(x > 0, 0, True), CUBE),
    "set_array": case(lambda x: assigned(x, (0, EVERY, slice(2)), normal(4, 2).array), CUBE),
    "set_tensor": case(lambda x, v: assigned(x, (EVERY, 2), v), CUBE, normal(-3, -5)),
    "set_stretched": case(lambda x, v: assigned(x, (EVERY, slice(1, 3)), v), CUBE, normal(5)),
    "set_with_new_axis": case(lambda x, v: assigned(x, (EVERY, None, 1), v), CUBE, normal(3, 1, 5)),
    "set_at_tensor": case(
        lambda x, i: assigned(x, (EVERY, slice(i, i + 2)), 0.0), CUBE, given([1], "int32")
    ),
    "set_everything": case(lambda x, v: assigned(x, EVERY, v), CUBE, normal(4, 1)),
    "set_nothing": case(lambda x: assigned(x, (EVERY, slice(2, 2)), 1.0), CUBE),
}
