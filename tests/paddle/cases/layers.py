"""Convolutions, products, normalisations and recurrent layers."""

import paddle
from paddle import nn
from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import OLD, append_op, case, given, layer, legacy, normal, weight

IMAGE, OTHER = normal(-1, 4, -6, -5), [normal(2, 4, 5, 7)]
PADDINGS = [1, [1, 0], [0, 1, 2, 0], "SAME", "VALID"]
STEPS = normal(-3, -4, 2)
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def convolutions(x):
    w, last = weight(2, 4, 3, 2), x.transpose([0, 2, 3, 1])
    return [
        [F.conv2d(x, w, stride=2, padding=padding) for padding in PADDINGS],
        F.conv2d(x, w, weight(2), dilation=2),
        F.conv2d(x, w, dilation=2, padding="SAME"),
        F.conv2d(x, weight(4, 1, 3, 3), groups=4),
        F.conv2d(last, w, padding=[1, 0], data_format="NHWC"),
        F.conv1d(x[:, :, 0], weight(2, 2, 3), groups=2),
        F.conv3d(x.unsqueeze(1), weight(2, 1, 2, 2, 2), stride=2, padding=[1, 0, 1]),
    ]


def transposed(x):
    w, last = weight(4, 1, 3, 2), x.transpose([0, 2, 3, 1])
    return [
        [F.conv2d_transpose(x, w, stride=2, padding=padding) for padding in PADDINGS],
        F.conv2d_transpose(x, w, stride=2, padding=1, output_padding=1, dilation=2),
        F.conv2d_transpose(x, w, groups=4),
        F.conv2d_transpose(last, w, data_format="NHWC"),
        F.conv3d_transpose(x.unsqueeze(2), weight(4, 1, 2, 2, 2), stride=2),
    ]


def normalisations(x):
    statistics = weight(4), weight(4, low=0.5), weight(4, seed=2), weight(4, seed=3)
    return [
        F.batch_norm(x, *statistics),
        F.batch_norm(x.transpose([0, 2, 3, 1]), *statistics, epsilon=1e-3, data_format="NHWC"),
        F.layer_norm(x, [3], weight(3), weight(3, seed=2)),
        F.layer_norm(x, [2, 3], weight(6), weight(6, seed=2)),
        F.layer_norm(x, [2, 3]),
        F.dropout(x, 0.25, training=False),
        F.dropout(x, 0.25, training=False, mode="downscale_in_infer"),
    ]


class Recurrent(nn.Layer):
    def __init__(self, kind, **options):
        super().__init__()
        self.inner = kind(2, 3, **options)

    def forward(self, x, lengths=None):
        return self.inner(x, sequence_length=lengths)


def recurrent(kind, *inputs, **options):
    return layer(lambda: Recurrent(kind, **options), STEPS, *inputs, **CLOSE)


CASES = {
    "convolutions": case(convolutions, IMAGE, also=[OTHER], **CLOSE),
    "transposed": case(transposed, IMAGE, also=[OTHER], **CLOSE),
    "output-size": case(
        lambda x: F.conv2d_transpose(
            x, weight(2, 1, 3, 3), stride=2, padding=1, output_size=[6, 5]
        ),
        normal(-1, 2, 3, 3),
        **CLOSE,
    ),
    "matmul": case(
        lambda x, v: [
            x @ weight(4, 2),
            paddle.matmul(x, x, transpose_y=True),
            paddle.matmul(x, x, transpose_x=True),
            paddle.matmul(x, v, transpose_y=True),
            v @ v,
        ],
        normal(-2, 3, 4),
        normal(4),
        **CLOSE,
    ),
    "first-products": case(
        lambda x: [
            append_op("matmul", {"X": x, "Y": x}, transpose_Y=True, alpha=0.5),
            append_op("mul", {"X": x, "Y": weight(12, 2)}),
            append_op("mul", {"X": x, "Y": weight(4, 2, 2)}, x_num_col_dims=2),
        ],
        normal(-2, 3, 4),
        only=OLD,
        **CLOSE,
    ),
    "fc": legacy(
        "fc",
        {"Input": normal(-2, 3, 2), "W": normal(6, 4), "Bias": normal(4)},
        activation_type="relu",
    ),
    "normalisations": case(normalisations, normal(-2, 4, 2, 3), **CLOSE),
    "lstm": recurrent(nn.LSTM, num_layers=2, direction="bidirect"),
    "lstm-lengths": recurrent(nn.LSTM, given([4, 2, 0], free=[0]), direction="bidirect"),
    "gru": recurrent(nn.GRU, num_layers=2, time_major=True),
    "gru-lengths": recurrent(nn.GRU, given([1, 4, 2], free=[0]), direction="bidirect"),
    "rnn-tanh": recurrent(nn.SimpleRNN),
    "rnn-relu": recurrent(nn.SimpleRNN, activation="relu", direction="bidirect"),
    "transformer": layer(
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 12), 2),
        normal(-2, -5, 8),
        also=[[normal(1, 3, 8)]],
        **CLOSE,
    ),
}
