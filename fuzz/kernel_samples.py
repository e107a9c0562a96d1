"""Models that reach the native kernels with channels and weights, as ONNX's node cases rarely do.

Each is the inputs and the nodes, in ONNX's text syntax. Inputs in capitals become weights.
"""

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from interp.ir.dtypes import Array

_IMAGE = "float[2,8,9,7] x"
_WINDOW = "kernel_shape=[3,2], strides=[2,1], pads=[1,0,1,1], dilations=[1,1]"
_QUANTIZED = "float S, uint8 Z, int8 Z8"
_HEADS = "float[2,4,5,8] q, float[2,2,7,8] k, float[2,2,7,8] v"

KERNEL_SAMPLES = {
    "conv": (
        f"{_IMAGE}, float[20,8,3,2] W, float[20] B, float[20,20,1,1] V",
        f"a = Conv<{_WINDOW}>(x, W, B) b = Relu(a) c = Conv(b, V) y = Add(c, a)",
    ),
    "conv 3x3": (
        "float[1,32,16,16] x, float[32,32,3,3] W",
        "a = Conv<pads=[1,1,1,1], strides=[1,1]>(x, W) b = Relu(a) y = Conv<pads=[1,1,1,1]>(b, W)",
    ),
    "conv groups": (
        f"{_IMAGE}, float[8,1,3,2] W, float[6,4,3,3] V, float[6] C",
        f"a = Conv<group=8, {_WINDOW}>(x, W) b = Conv<group=2>(a, V) "
        "y = BatchNormalization(b, C, C, C, C)",
    ),
    "conv 1d": (
        "float[1,5,33] x, float[17,5,3] W, float[17,4,4] V",
        "a = Conv<dilations=[3], pads=[3,3]>(x, W) b = LeakyRelu(a) "
        "y = ConvTranspose<strides=[2], pads=[1,1]>(b, V)",
    ),
    "conv transposed": (
        f"{_IMAGE}, float[8,3,3,2] W, float[6] B",
        f"y = ConvTranspose<group=2, output_padding=[1,0], {_WINDOW}>(x, W, B)",
    ),
    "pools": (
        _IMAGE,
        f"a = MaxPool<{_WINDOW}>(x) b = AveragePool<{_WINDOW}, ceil_mode=1>(a) "
        "c = GlobalAveragePool(b) y = Mul(c, x)",
    ),
    "pad": (
        f"{_IMAGE}, float[4,8,3,3] W",
        'p = Constant<value_ints=[0,0,1,2,0,0,2,1]>() a = Pad<mode="constant">(x, p) '
        'b = Conv(a, W) y = Pad<mode="reflect">(b, p)',
    ),
    "resize": (
        f"{_IMAGE}, float[8,8,1,1] W",
        "s = Constant<value_floats=[1.0,1.0,2.0,1.5]>() a = Conv(x, W) "
        'b = Resize<mode="linear">(a, , s) y = Resize<mode="nearest">(b, , s)',
    ),
    "products": (
        "float[2,7,19] x, float[19,33] W, float[33] B, float[2,33,5] z, float[9,35] V",
        "a = MatMul(x, W) b = Add(a, B) c = Gelu(b) d = MatMul(c, z) e = Flatten(d) "
        "y = Gemm<transB=1, alpha=0.5>(e, V)",
    ),
    "half": (
        "float16[7,19] x, float16[19,33] W, float16[33] B",
        "a = MatMul(x, W) b = Add(a, B) c = LayerNormalization(b, B) y = Softmax(c)",
    ),
    "embedding": (
        "int64[2,5] i, float[9,17] W, float[17] G",
        "a = Gather<axis=0>(W, i) b = LayerNormalization<axis=-1>(a, G, G) "
        "c = Transpose<perm=[0,2,1]>(b) d = Softmax<axis=1>(c) y = ArgMax<axis=2>(d)",
    ),
    "attention": (f"{_HEADS}, float[5,7] m", "y = Attention<is_causal=1>(q, k, v, m)"),
    "spelled attention": (
        "float[2,3,5,8] q, float[2,3,7,8] k, float[2,1,1,7] m, float S",
        "t = Transpose<perm=[0,1,3,2]>(k) a = MatMul(q, t) b = Mul(a, S) c = Add(b, m) "
        "d = Softmax(c) y = MatMul(d, k)",
    ),
    "lstm": (
        "float[4,2,5] x, float[2,12,5] W, float[2,12,3] R, float[2,24] B, int32[2] n",
        'y, h, c = LSTM<hidden_size=3, direction="bidirectional">(x, W, R, B, n)',
    ),
    "gru": (
        "float[4,2,5] x, float[1,9,5] W, float[1,9,3] R, float[1,18] B, float[1,2,3] s",
        "y, h = GRU<hidden_size=3, linear_before_reset=1>(x, W, R, B, , s)",
    ),
    "integer products": (
        "float[5,19] x, int8[19,33] W, int8 Z",
        "a, s, z = DynamicQuantizeLinear(x) b = MatMulInteger(a, W, z, Z) c = Cast<to=1>(b) "
        "y = Mul(c, s)",
    ),
    "quantized conv": (
        f"uint8[1,8,9,7] x, int8[20,8,3,2] W, int32[20] B, {_QUANTIZED}",
        f"y = QLinearConv<{_WINDOW}>(x, S, Z, W, S, Z8, S, Z, B)",
    ),
    "quantized by pairs": (
        f"{_IMAGE}, int8[20,8,3,2] W, {_QUANTIZED}",
        "a = QuantizeLinear(x, S, Z) b = DequantizeLinear(a, S, Z) w = DequantizeLinear(W, S, Z8) "
        f"c = Conv<{_WINDOW}>(b, w) y = QuantizeLinear(c, S, Z)",
    ),
    "quantized operators": (
        f"uint8[5,19] x, int8[19,7] W, {_QUANTIZED}",
        "a = QLinearMatMul(x, S, Z, W, S, Z8, S, Z) "
        "b = com.microsoft.QLinearAdd(a, S, Z, a, S, Z, S, Z) "
        "y = com.microsoft.QLinearSigmoid(b, S, Z, S, Z)",
    ),
    "blocks of 4 bits": (
        "float[3,64] x, uint8[9,2,16] W, float[18] S, uint8[9] Z",
        "y = com.microsoft.MatMulNBits<K=64, N=9, bits=4, block_size=32>(x, W, S, Z)",
    ),
    "blocks of 4 bits by int8": (
        "float[13,50] x, uint8[9,2,16] W, float[18] S, uint8[9] Z",
        "y = com.microsoft.MatMulNBits<K=50, N=9, block_size=32, accuracy_level=4>(x, W, S, Z)",
    ),
    "fused layers": (
        "float[2,5,16] x, float[16,48] W, float[48] B, float[16] G, int32[2] n",
        "a = com.microsoft.Attention<num_heads=2>(x, W, B, n) "
        "b = com.microsoft.SkipLayerNormalization(a, x, G, G) c = com.microsoft.BiasGelu(b, G) "
        "y = com.microsoft.MultiHeadAttention<num_heads=4>(c, x, x)",
    ),
    "grouped queries": (
        "float[1,1,32] q, float[1,1,16] k, float[1,2,2,8] p, int32[1] n, int32 t",
        "y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>"
        "(q, k, k, p, p, n, t)",
    ),
    "forest": (
        "float[5,3] x",
        "y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=2, nodes_treeids=[0,0,0], "
        "nodes_nodeids=[0,1,2], nodes_featureids=[2,0,0], nodes_values=[0.5,0.0,0.0], "
        'nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_truenodeids=[1,0,0], '
        "nodes_falsenodeids=[2,0,0], target_treeids=[0,0], target_nodeids=[1,2], "
        "target_ids=[0,1], target_weights=[1.0,2.0]>(x)",
    ),
    "support vectors": (
        "float[5,2] x",
        "y, z = ai.onnx.ml.SVMClassifier<classlabels_ints=[0,1], vectors_per_class=[1,1], "
        'support_vectors=[0.0,1.0,1.0,0.0], coefficients=[1.0,-1.0], rho=[0.5], kernel_type="RBF", '
        "kernel_params=[0.5,0.0,3.0], prob_a=[1.0], prob_b=[0.0]>(x)",
    ),
}


def kernel_sample(name: str) -> tuple[onnx.ModelProto, dict[str, Array]]:
    inputs, nodes = KERNEL_SAMPLES[name]
    header = '<ir_version: 11, opset_import: ["": 23, "com.microsoft": 1, "ai.onnx.ml": 3]>'
    proto = onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ {nodes} }}")
    feeds = {declared.name: _data(declared.type.tensor_type) for declared in proto.graph.input}
    for declared in [each for each in proto.graph.input if each.name.isupper()]:
        weight = numpy_helper.from_array(feeds.pop(declared.name), declared.name)
        proto.graph.initializer.append(weight)
        proto.graph.input.remove(declared)
    return proto, feeds


def _data(type_: onnx.TypeProto.Tensor) -> Array:
    """Small positive numbers, which serve as indices, lengths and scales too."""
    shape = [dim.dim_value for dim in type_.shape.dim]
    numbers = np.resize([2, 1, 3, 2, 1] if shape else [3], shape)
    return numbers.astype(helper.tensor_dtype_to_np_dtype(type_.elem_type))
