"""Padding with a constant, and from the input itself."""

from paddle.nn import functional as F  # noqa: N812

from tests.paddle.tables import case, given, integers, legacy, normal

IMAGE, VOLUME = normal(-1, 2, -3, -4), normal(-1, 1, -3, -3, -4)
MODES = ["constant", "reflect", "replicate", "circular"]


def pad2d(mode, new_mode, layout):
    """Neither release has its kernel, so the results are those of pad3d."""
    attributes = {"paddings": [1, 0, 2, 1], "mode": mode, "pad_value": 3.0, "data_format": layout}
    written = legacy("pad2d", {"X": IMAGE}, **attributes)
    return written._replace(twin=lambda x: F.pad(x, [2, 1, 1, 0], new_mode, 3.0, layout))


CASES = {
    "every_axis": case(lambda x: F.pad(x, [0, 1, 2, 0, 1, 1], value=1.5), normal(-2, 2, -3)),
    "integers": case(lambda x: F.pad(x, [1, 0, 0, 2], value=7), integers(0, 9, -2, 3)),
    "value": legacy("pad", {"X": normal(-2, 3)}, paddings=[1, 0, 0, 2], pad_value=-2.0),
    "image": case(lambda x: [F.pad(x, [1, 2, 0, 1], mode, 0.5) for mode in MODES], IMAGE),
    "volume": case(
        lambda x: [F.pad(x, [1, 2, 0, 1, 2, 0], mode, data_format="NCDHW") for mode in MODES],
        VOLUME,
    ),
    "channels_last": case(
        lambda x: F.pad(x, [1, 0, 2, 1], "reflect", data_format="NHWC"), normal(-1, -3, -4, 2)
    ),
    "pads_tensor": case(
        lambda x, pads: F.pad(x, pads, data_format="NCDHW"),
        VOLUME,
        given([1, 0, 2, 1, 0, 1], "int32"),
    ),
    "pad2d_tensor": legacy(
        "pad2d", {"X": IMAGE, "Paddings": given([1, 0, 2, 1], "int32")}, paddings=[0] * 4
    )._replace(twin=lambda x, pads: F.pad(x, [2, 1, 1, 0]) + 0 * pads[0].astype("float32")),
    "pad2d_constant": pad2d("constant", "constant", "NCHW"),
    "pad2d_reflect": pad2d("reflect", "reflect", "NCHW"),
    "pad2d_edge": pad2d("edge", "replicate", "NHWC"),
}
