"""Our implicit GEMM against the definitions, in every tiling."""

import numpy as np
import pytest

import interp
from interp.backends import card_for
from interp.backends.cuda import gemm
from interp.backends.cuda.tiling import TILES, Problem, Tiling, choose_tiling
from tests.cpu.sketch import Sketch, seeded, text_model
from tests.cuda.cases import SINGLES, data
from tests.cuda.checks import check
from tests.helpers import node_model

pytestmark = [pytest.mark.cuda, pytest.mark.usefixtures("unpooled")]


@pytest.fixture(autouse=True)
def hopper(cupy):
    if not card_for("cuda").is_hopper:
        pytest.skip("other cards multiply with the libraries")


def _residual_block(dtype, image, filters, **geometry):
    sketch = Sketch(0)
    x, w = sketch.input(data(dtype, *image), fixed=True), data(dtype, *filters, seed=1)
    y = sketch.node("Conv", x, w, data(dtype, filters[0]), **geometry)
    skip = sketch.input(data(dtype, image[0], filters[0], 1, 1, seed=2), fixed=True)
    return sketch.model(sketch.node("Relu", sketch.node("Add", y, skip))), sketch.feeds


@pytest.mark.parametrize(
    ("dtype", "tile"),
    [(dtype, tile) for dtype in SINGLES for tile in TILES[dtype.itemsize]],
    ids=str,
)
def test_each_tile_is_right_at_every_edge_whole_and_split(monkeypatch, dtype, tile):
    """There are more steps than stages, and the last tiles and the last step are partial."""
    block = _residual_block(dtype, (2, 56, 9, 8), (tile.columns + 8, 56, 3, 3), pads=[1] * 4)
    for splits in (1, 3):
        monkeypatch.setattr(gemm, "choose_tiling", lambda p, _, n=splits: Tiling.of(p, tile, n))
        assert "gemm" in check(*block)


@seeded()
def test_a_convolution_takes_any_geometry_layout_and_epilogue(seed):
    sketch = Sketch(seed)
    rank, channels, filters = sketch.randint(1, 2), sketch.randint(2, 9), sketch.randint(2, 13)

    def each_axis(least, most, count=rank):
        return [sketch.randint(least, most) for _ in range(count)]

    image, kernel = [sketch.randint(1, 3), channels, *each_axis(5, 9)], each_axis(1, 3)
    strides, dilations, pads = each_axis(1, 3), each_axis(1, 2), each_axis(0, 3, 2 * rank)
    w = data(np.float32, filters, channels, *kernel)
    y = sketch.node(
        "Conv", sketch.operand(image), w, strides=strides, dilations=dilations, pads=pads
    )
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    sizes = (np.add(image[2:], pads[:rank]) + pads[rank:] - spans) // strides + 1
    y = sketch.epilogue(y, [image[0], filters, *sizes.tolist()])
    assert "gemm" in check(sketch.model(y), sketch.feeds)


@seeded(0.5)
def test_a_matmul_takes_any_layout_and_epilogue(seed):
    sketch = Sketch(seed)
    outer = [sketch.randint(1, 9) for _ in range(sketch.randint(0, 3))]
    depth, columns = 4 * sketch.randint(1, 20), sketch.randint(1, 40)
    y = sketch.node("MatMul", sketch.operand([*outer, depth]), data(np.float32, depth, columns))
    assert "gemm" in check(sketch.model(sketch.epilogue(y, [*outer, columns])), sketch.feeds)


@pytest.mark.parametrize("dtype", SINGLES, ids=str)
def test_a_nan_reaches_just_the_windows_that_hold_it_even_through_relu(dtype):
    proto, feeds = _residual_block(dtype, (1, 3, 9, 9), (8, 3, 3, 3), pads=[1] * 4)
    next(iter(feeds.values()))[0, 1, 0, 8] = np.nan
    (y,) = interp.load(proto, "cuda").run(feeds).values()
    assert np.isnan(y[..., :2, 7:]).all() and np.isnan(y).sum() == 8 * 4


def test_a_residual_that_is_also_the_operand_is_not_overwritten():
    body = "a = Neg(x); b = MatMul(a, w); c = Add(b, a); y = Softmax(c)"
    proto = text_model("float[n, 160] x", body, w=data(np.float32, 160, 160))
    assert check(proto, {"x": data(np.float32, 3, 160)}) == ["formula", "gemm", "softmax"]


@pytest.mark.parametrize("dtype", SINGLES[1:], ids=str)
def test_a_narrow_gemm_is_one_kernel(dtype):
    inputs = [data(dtype, 5, 16), data(dtype, 7, 16), data(dtype, 7)]
    options = {"constants": [1], "transB": 1, "alpha": 0.5, "beta": 2.0}
    assert check(*node_model("Gemm", inputs, **options)) == ["gemm"]


@pytest.mark.parametrize("itemsize", TILES)
def test_only_a_small_result_with_a_long_sum_is_split(itemsize):
    assert choose_tiling(Problem(49, 512, 4608, itemsize), 132).blocks[2] > 1
    assert choose_tiling(Problem(100_000, 512, 4608, itemsize), 132).workspace == 0
