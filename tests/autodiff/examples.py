"""Examples for the gradient check: operators and corners that ONNX's cases leave out."""

from typing import Any, NamedTuple

import numpy as np
import onnx.parser

import interp
from interp.formats.source import Source
from interp.ir.graph import Graph, Node, Value
from interp.ir.types import UNKNOWN, TensorType
from interp.ops.registry import find_operator
from tests.helpers import f32, i64, node_model, normal


class Example(NamedTuple):
    """The arguments of `node_model`."""

    op: str
    inputs: tuple
    options: dict[str, Any]

    def model(self):
        """With its feeds. No file can name interp's own operators, so their graphs are built."""
        if not self.op.startswith("interp::"):
            proto, feeds = node_model(self.op, self.inputs, **self.options)
            return interp.load(proto), feeds
        feeds = {f"x{index}": x for index, x in enumerate(self.inputs)}
        inputs = [Value(name, TensorType(x.dtype, x.shape)) for name, x in feeds.items()]
        node = Node(find_operator(self.op)(**self.options), inputs, [Value("y0")])
        source = Source(Graph(inputs, [node], node.outputs), "onnx", [UNKNOWN])
        return interp.Model(source, "cpu", None, optimize=True), feeds


def example(op, *inputs, **options):
    return Example(op, inputs, options)


def codes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


def positive(*shape):
    return abs(normal(*shape, seed=7)) + 0.5


def floats(*shape):
    return normal(*shape, seed=3).ravel().tolist()


X, Y, CUBE, IMAGE = normal(3, 4), normal(3, 4, seed=1), normal(2, 3, 4), normal(1, 2, 5, 6)
ZEROS = f32([[2, 0, 3, -1, 5], [0, 4, 0, 2, 3], [1, 2, -3, 4, 0.5]])
TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"
KERNELS = "LINEAR", "POLY", "RBF", "SIGMOID"
REDUCTIONS = "none", "add", "mul", "max", "min", "mean"

ARITHMETIC = [
    *(example(op, normal(2, 1, 4), positive(3, 1)) for op in ("Sub", "Div", "Max", "Min", "Mean")),
    *(example("Mod", X * 5, positive(4), fmod=fmod, opset=29) for fmod in (0, 1)),
    example("Pow", X, i64([0, 1, 2, 3])),
    example("Pow", positive(3, 4), f32([0, -1.5, 0.5, 2])),
    example("Clip", X, f32(0.5), f32(-0.5)),
    example("BitCast", X, to=onnx.TensorProto.FLOAT, opset=26),
    example("Range", f32(1), f32(4.2), f32(0.5)),
    example("ReduceProd", ZEROS, i64([1])),
    example("ReduceProd", CUBE, i64([2, 0]), keepdims=0),
    *(
        example(op, ZEROS, i64(-1), exclusive=exclusive, reverse=reverse, opset=26)
        for op in ("CumSum", "CumProd")
        for exclusive in (0, 1)
        for reverse in (0, 1)
    ),
    example("Det", f32([[[1, 2, 3], [2, 4, 6], [0, 1, 5]], [[0, 1, 0], [1, 0, 0], [0, 0, 2]]])),
    example("Det", f32([[3]])),
    example("Dropout", X, f32(0.3), np.array(True)),
    example("interp::Accumulate", X, Y),
    example("interp::AlignAt", normal(3), CUBE, axis=1),
    example("interp::Cofactors", normal(2, 3, 3)),
    example("interp::Seed", X, Y),
]

LAYOUT = [
    *(
        example("Slice", normal(2, 7), i64([start]), i64([stop]), i64([1]), i64([step]))
        for start, stop, step in [
            (1, 99, 2),
            (0, 7, 3),
            (-2, -99, -3),
            (5, 1, -1),
            (4, 2, 2),
            (2, 4, -2),
            (1, 7, 2**62),
        ]
    ),
    *(
        example("Pad", X, i64(pads), f32(0.5), mode=mode)
        for mode in ("constant", "reflect", "edge", "wrap")
        for pads in ([1, 0, 2, 3], [0, -1, 7, 2])
    ),
    *(example("Gather", CUBE, i64(index), axis=-2) for index in (-1, [1], [[0, 2], [2, -1]], [])),
    example("GatherElements", X, i64([[0, 0, -1], [3, 1, 3]]), axis=1),
    example("GatherND", CUBE, i64([[[0], [0]], [[2], [-1]]]), batch_dims=1),
    *(
        example(op, X, i64(indices), updates, reduction=reduction, opset=29)
        for op, indices, updates in [
            ("ScatterElements", [[0, 2, 1], [0, -1, 1]], f32([[2, 0, 0], [3, 4, 0.5]])),
            ("ScatterND", [[2], [0], [-1]], Y),
        ]
        for reduction in REDUCTIONS
    ),
    example("TensorScatter", CUBE, normal(2, 2, 4), i64([2, 4]), mode="circular", opset=24),
    example("Trilu", CUBE, i64(1), upper=0),
    example("EyeLike", X),
    example("Unique", X, axis=1, sorted=0),
    example("interp::GatherGradient", CUBE, i64([4, 0, -1]), i64(5), axis=1),
]

SIGNAL = [
    *(
        example("DFT", normal(2, 4, 3, parts), i64(length), i64(1), inverse=inverse, onesided=half)
        for parts, inverse, half in [(1, 0, 0), (2, 0, 0), (2, 1, 0), (1, 0, 1), (2, 1, 1)]
        for length in (3, 6, 9)
    ),
    example("STFT", normal(2, 11), i64(2), normal(4)),
    example("STFT", normal(2, 11, 2), i64(3), normal(5), onesided=0),
]


def ml(op, *inputs, **attributes):
    return example(f"ai.onnx.ml::{op}", *inputs, **attributes)


def machine(op, kernel, **attributes):
    vectors = {"support_vectors": floats(5, 4), "kernel_params": [0.3, 0.5, 3.0]}
    return ml(op, X, kernel_type=kernel, **vectors, **attributes)


ML = [
    ml("Scaler", X, offset=floats(4), scale=floats(1)),
    *(ml("Normalizer", x, norm=norm) for norm in ("MAX", "L1", "L2") for x in (X, normal(4))),
    ml("Imputer", f32([[1, np.nan, 2]]), imputed_value_floats=[5.0], replaced_value_float=np.nan),
    ml("FeatureVectorizer", X, normal(3, 2, 2), Y, inputdimensions=[4, 6, 1]),
    *(
        ml("LinearRegressor", X, coefficients=floats(3, 4), targets=3, post_transform=t)
        for t in TRANSFORMS
    ),
    ml("LinearRegressor", f32([[0.5], [0.03], [0.8]]), coefficients=[1.0], post_transform="PROBIT"),
    *(
        ml(
            "LinearClassifier",
            X,
            coefficients=floats(rows, 4),
            intercepts=floats(rows),
            classlabels_ints=range(max(rows, 2)),
            post_transform="LOGISTIC",
            outputs=2,
        )
        for rows in (1, 3)
    ),
    ml("SVMRegressor", normal(4), coefficients=floats(4), rho=[0.5]),
    *(machine("SVMRegressor", k, coefficients=floats(5), rho=[0.5], n_supports=5) for k in KERNELS),
    ml(
        "SVMClassifier",
        X,
        coefficients=floats(3, 4),
        rho=[0.5],
        classlabels_ints=range(3),
        outputs=2,
    ),
    *(
        machine(
            "SVMClassifier",
            "RBF",
            coefficients=floats(len(counts) - 1, 5),
            rho=floats(pairs),
            vectors_per_class=counts,
            classlabels_ints=range(len(counts)),
            outputs=2,
        )
        for counts, pairs in [([2, 3], 1), ([1, 2, 1, 1], 6)]
    ),
]


def microsoft(op, *inputs, **attributes):
    return example(f"com.microsoft::{op}", *inputs, **attributes)


TOKENS = [normal(2, 3, 8, seed=seed) for seed in range(3)]
GAIN, BIAS, STEP, ZERO = normal(8), normal(8, seed=1), f32(0.02), np.array(40, np.uint8)
BLOCKS = {"K": 32, "N": 3, "block_size": 16}
QUANTIZED_LSTM = normal(1, 2, 3), codes(1, 3, 8), codes(1, 2, 8), normal(1, 16), *[None] * 4
PER_DIRECTION = STEP.reshape(1), ZERO.reshape(1)

MICROSOFT = [
    example("SimplifiedLayerNormalization", TOKENS[0], GAIN),
    *(microsoft(op, X) for op in ("Gelu", "QuickGelu")),
    *(microsoft(op, X, normal(4)) for op in ("BiasGelu", "FastGelu")),
    microsoft("FusedMatMul", X, Y, transA=1, alpha=0.5),
    microsoft("FusedGemm", X, Y, normal(3), transB=1, activation="Tanh"),
    microsoft("FusedConv", IMAGE, normal(3, 2, 2, 2), normal(3), activation="Relu"),
    microsoft("SkipLayerNormalization", *TOKENS[:2], GAIN, BIAS, BIAS),
    microsoft("SkipSimplifiedLayerNormalization", *TOKENS[:2], GAIN, BIAS),
    microsoft(
        "EmbedLayerNormalization",
        codes(2, 3, dtype=np.int32) % 5,
        None,
        normal(5, 8),
        normal(4, 8),
        None,
        GAIN,
        BIAS,
    ),
    microsoft("Attention", TOKENS[0], normal(8, 24) / 4, normal(24), np.int32([3, 2]), num_heads=2),
    microsoft("MultiHeadAttention", *TOKENS, normal(24), num_heads=2, unidirectional=1),
    microsoft(
        "GroupQueryAttention",
        normal(2, 3, 16),
        *TOKENS[:2],
        None,
        None,
        np.int32([2, 2]),
        np.array(3, np.int32),
        num_heads=2,
        kv_num_heads=1,
        outputs=3,
    ),
    microsoft("RotaryEmbedding", TOKENS[0], i64([1]), normal(5, 2), normal(5, 2, seed=1)),
    microsoft("DequantizeLinear", codes(3, 4), STEP, ZERO),
    microsoft("MatMulNBits", normal(2, 32), codes(3, 2, 8), positive(3, 2), **BLOCKS),
    example("interp::DequantizeNBits", codes(3, 2, 8), positive(3, 2), **BLOCKS),
    microsoft("MatMulBnb4", normal(2, 32), codes(48), positive(6), **BLOCKS, quant_type=1),
    example("interp::DequantizeBnb4", codes(48), positive(6), **BLOCKS, quant_type=0),
    microsoft(
        "QAttention", codes(1, 3, 2), codes(2, 6), normal(6), STEP / 9, STEP / 9, num_heads=1
    ),
    microsoft("DynamicQuantizeLSTM", *QUANTIZED_LSTM, *PER_DIRECTION * 2, hidden_size=2),
    example("interp::RoundingLSTM", normal(1, 2, 3), normal(1, 8, 3), normal(1, 8, 2)),
    microsoft("GatherBlockQuantized", codes(4, 16), i64([1, 3, 1]), positive(4, 2), block_size=16),
    microsoft("MatMulIntegerToFloat", codes(3, 4), codes(4, 2), STEP, positive(2), ZERO),
    microsoft("DynamicQuantizeMatMul", X, codes(4, 2), STEP, ZERO, normal(2)),
    microsoft("QGemm", codes(3, 4), STEP, ZERO, codes(4, 2), STEP, ZERO),
]

HEADS = [normal(1, 2, 3, 4, seed=seed) for seed in range(3)]
RUNNING_SUM = (
    "body (float[4] s, float[4] x) => (float[4] t, float[4] y) { t = Mul(s, x) y = Sin(t) }"
)

NETWORKS = [
    example("MaxRoiPool", IMAGE, f32([[0, 0, 1, 4, 3]]), pooled_shape=[2, 2], constants=[1]),
    example(
        "Scan",
        None,
        normal(2, 4),
        CUBE,
        body=onnx.parser.parse_graph(RUNNING_SUM),
        num_scan_inputs=1,
        outputs=2,
        opset=8,
    ),
    example("Softmax", CUBE, axis=1, opset=11),
    example("GroupNormalization", normal(2, 4, 3), normal(2), positive(2), num_groups=2, opset=18),
    example("interp::LegacyBatchNormalization", CUBE, X, Y, X, positive(3, 4), spatial=False),
    example("interp::BroadcastMaskAttention", *HEADS, normal(3, 1)),
    example("interp::DotProductAttention", *HEADS, normal(3, 3), scale=0.5),
    example("interp::DotProductAttentionGradient", HEADS[0], *HEADS, normal(3, 3), scale=0.5),
    example("interp::ConvWeightGradient", IMAGE, normal(1, 3, 4, 5), i64([3, 2, 2, 2])),
    example("interp::MaxPoolGradient", IMAGE, normal(1, 2, 4, 5), kernel_shape=(2, 2)),
]

PADDLE = [
    *(
        example(f"paddle::elementwise_{name}", positive(2, 3, 4), positive(3), axis=1)
        for name in ("add", "sub", "mul", "div", "max", "min", "mod", "pow", "floordiv")
    ),
    *(
        example(f"paddle::reduce_{name}", CUBE, i64([1]))
        for name in ("sum", "mean", "max", "min", "prod")
    ),
    example("paddle::unstack", CUBE, axis=1, num=3, outputs=3),
    *(example("paddle::Pool", IMAGE, kind=kind, kernel_shape=[2, 2]) for kind in ("max", "avg")),
    example("paddle::MatrixDecay", positive(1, 3, 4).cumsum(-1), positive(1, 2, 3)),
]

NODES = [*ARITHMETIC, *LAYOUT, *SIGNAL, *ML, *MICROSOFT, *NETWORKS, *PADDLE]

GRAPHS = [
    """sequences (float[3, 4] x, float[3, 4] y) => (float[6, 4] joined, float[3, 4] item) {
        both = SequenceConstruct(x, y)
        all = SequenceInsert(both, x)
        first = Constant<value_int = 0>()
        rest = SequenceErase(all, first)
        joined = ConcatFromSequence<axis = 0>(rest)
        item = SequenceAt(rest, first)
    }""",
    """optional (float[3, 4] x, float[3, 4] y) => (float[3, 4] z) {
        maybe = Optional(x)
        surely = OptionalGetElement(maybe)
        z = Mul(surely, y)
    }""",
]
"""For what takes or gives a container. Each is fed `X` and `Y`."""
