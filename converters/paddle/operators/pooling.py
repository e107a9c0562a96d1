"""Pools with windows, and adaptive ones, whose `ksize` is the size of the result."""

from typing import Literal

from interp.ir.dtypes import INT32
from interp.ops.elementwise.arithmetic import Min, Mod
from interp.ops.layout.gather import Gather, GatherElements
from interp.ops.paddle.pool import Pool
from interp.ops.reduction.reduce import ArgMax, ReduceProd
from interp.ops.rules import require_rank, require_shape
from interp.ops.spatial.pool import AveragePool, GlobalAveragePool, GlobalMaxPool, MaxPool
from interp.ops.tensor import Tensor, apply, where
from interp.support.errors import ShapeError, UnsupportedError

from ..arguments import IntArray, Ints
from ..channels import Layout, channels_back, channels_first
from ..context import Context
from ..registry import desc, pir
from ..sizes import joined, numbered, shape_of, size_of, up_to


@desc("pool2d", "pool3d", kernel_size="ksize")
@pir("pool2d", "pool3d")
def pool(
    x: Tensor,
    kernel_size: IntArray,
    *,
    pooling_type: Literal["max", "avg"],
    strides: Ints = (),
    paddings: Ints = (),
    padding_algorithm: Literal["EXPLICIT", "SAME", "VALID"] = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: Layout = "NCHW",
    context: Context,
) -> Tensor:
    require_rank(x.type, 5 if "3d" in context.name else 4, "the input")
    x = channels_first(x, data_format)
    if global_pooling:
        y = _global(x, pooling_type)
    elif adaptive and pooling_type == "max":
        # Paddle's kernel does not adapt these windows, and its API writes the operator below.
        raise UnsupportedError("is adaptive, which a max pool supports only with indices")
    elif adaptive:
        y = _adaptive(x, kernel_size, pooling_type)
    else:
        y = Pool(
            kind=pooling_type,
            kernel_shape=tuple(context.known(kernel_size, "the kernel's size").tolist()),
            strides=strides,
            auto_pad="SAME_UPPER" if padding_algorithm == "SAME" else "NOTSET",
            pads=onnx_pads(paddings, x.rank - 2) if padding_algorithm == "EXPLICIT" else None,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
        )(x)
    return channels_back(y, data_format)


def onnx_pads(paddings: Ints, rank: int) -> Ints:
    """Turn Paddle's one size or one pair for each axis into ONNX's order: starts, then ends."""
    return paddings * 2 if len(paddings) == rank else paddings[::2] + paddings[1::2]


def _global(x: Tensor, kind: str) -> Tensor:
    return GlobalMaxPool()(x) if kind == "max" else GlobalAveragePool()(x)


def _adaptive(x: Tensor, sizes: Tensor, kind: str) -> Tensor:
    counts = _counts(x, sizes)
    if counts == [1] * len(counts):
        return _global(x, kind)
    pairs = zip(x.shape[2:], counts, strict=True)
    kernel = tuple(n // c for n, c in pairs if isinstance(n, int) and c and n % c == 0)
    if len(kernel) == len(counts):
        return (MaxPool if kind == "max" else AveragePool)(kernel_shape=kernel, strides=kernel)(x)
    for axis in range(2, x.rank):
        indices, inside = _windows(x, axis, sizes)
        taps = Gather(axis=axis)(x, indices)
        if kind == "max":
            x = taps.max(axis + 1)
        else:
            inside = inside.unsqueeze(*range(2, x.rank - axis + 1))
            x = where(inside, taps, 0).sum(axis + 1) / inside.astype(x.dtype).sum(1)
    return x


def _counts(x: Tensor, sizes: Tensor) -> list[int | None]:
    require_shape(sizes.type, [x.rank - 2], "the size of the result")
    counts = [count if isinstance(count, int) else None for count in sizes.type.as_dims()]
    if any(count is not None and count < 1 for count in counts):
        raise ShapeError(f"the size of the result must be positive, but is {counts}")
    return counts


def _windows(x: Tensor, axis: int, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each adaptive window's indices, padded with its last, and a mask of the real ones."""
    size, count = size_of(x, axis), sizes.narrow(0, axis - 2, axis - 1)
    edges = up_to(count).unsqueeze(1) * size
    starts, ends = edges / count, (edges + size + count - 1) / count
    indices = starts + up_to((size + 2 * count - 2) / count)
    return Min()(indices, ends - 1), indices < ends


@desc("max_pool2d_with_index", "max_pool3d_with_index", outputs="Out Mask", kernel_size="ksize")
@pir("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    x: Tensor,
    *,
    kernel_size: Ints,
    strides: Ints = (),
    paddings: Ints = (),
    ceil_mode: bool = False,
    global_pooling: bool = False,
    adaptive: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the maxima and their indices, which count within one channel of one image."""
    if global_pooling or adaptive:
        sizes = joined([1] * (x.rank - 2) if global_pooling else kernel_size)
        y, indices = _adaptive_with_index(x, sizes)
    else:
        pads = onnx_pads(paddings, x.rank - 2)
        reaches = zip(kernel_size, strides, pads[x.rank - 2 :], strict=False)
        if ceil_mode and any(stride + pad > taps for taps, stride, pad in reaches):
            raise UnsupportedError("has ceil_mode and windows that may hold nothing but padding")
        windows = MaxPool(kernel_shape=kernel_size, strides=strides, pads=pads, ceil_mode=ceil_mode)
        y, indices = apply(windows.replace(outputs=2), x)
    return y, Mod()(indices, ReduceProd(keepdims=False)(shape_of(x, 2))).astype(INT32)


def _adaptive_with_index(x: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    # The last axis goes first, which breaks ties in reading order.
    y, labels = _adaptive(x, sizes, "max"), numbered(x)
    for axis in reversed(range(2, x.rank)):
        indices, _ = _windows(x, axis, sizes)
        x, labels = (Gather(axis=axis)(t, indices) for t in (x, labels))
        best = ArgMax(axis=axis + 1)(x)
        x, labels = (GatherElements(axis=axis + 1)(t, best).squeeze(axis + 1) for t in (x, labels))
    return y, labels
