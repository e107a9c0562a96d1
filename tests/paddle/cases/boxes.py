"""Making, encoding and decoding the boxes of detectors."""

from paddle.vision import ops

from tests.paddle.tables import case, given, legacy, normal, uniform

HEAD, SIZES = normal(-2, 14, -3, -3), given([[60, 80], [96, 48]], "int32", free=[0])
ANCHORS = [10, 13, 33, 23]
FEATURES, IMAGE = normal(-1, 1, -2, -3), normal(-1, 1, -8, -9)
PRIORS = given([[0, 0, 4, 5], [1, 2, 3, 7], [2, 1, 9, 4]], "float32", free=[0])
VARIANCES = uniform(0.1, 0.4, -3, 4)


def coded(code_type, axis=0):
    return lambda priors, variances, target: [
        ops.box_coder(priors, variance, target, code_type, normalized, axis)
        for variance in (variances, [0.1, 0.2, 0.3, 0.4])
        for normalized in (True, False)
    ]


CASES = {
    "yolo_box": case(
        lambda x, sizes: [
            ops.yolo_box(x, sizes, ANCHORS, 2, 0.4, 16),
            ops.yolo_box(x, sizes, ANCHORS, 2, 0.0, 8, clip_bbox=False, scale_x_y=1.2),
        ],
        HEAD,
        SIZES,
        also=[[normal(1, 14, 2, 3), given([[40, 70]], "int32")]],
    ),
    "yolo_box_iou_aware": case(
        lambda x, sizes: ops.yolo_box(
            x, sizes, ANCHORS, 2, 0.4, 16, iou_aware=True, iou_aware_factor=0.3
        ),
        normal(-2, 16, 2, 2),
        SIZES,
    ),
    "prior_box": case(
        lambda x, image: [
            ops.prior_box(x, image, [2.0]),
            ops.prior_box(x, image, [2.0, 4.0], [3.0, 7.0], [2.0, 1.0, 0.5], flip=True, clip=True),
            ops.prior_box(
                x,
                image,
                [2.0],
                [5.0],
                [3.0],
                steps=[2.0, 3.0],
                offset=0.25,
                min_max_aspect_ratios_order=True,
            ),
        ],
        FEATURES,
        IMAGE,
    ),
    "encode": case(
        coded("encode_center_size"),
        PRIORS,
        VARIANCES,
        given([[1, 1, 5, 4], [0, 3, 2, 8]], "float32"),
    ),
    "decode": case(coded("decode_center_size"), PRIORS, VARIANCES, normal(-2, 3, 4)),
    "decode_by_row": case(coded("decode_center_size", 1), PRIORS, VARIANCES, normal(-3, 2, 4)),
    "decode_without_variance": legacy(
        "box_coder",
        {"PriorBox": PRIORS, "TargetBox": normal(-2, 3, 4)},
        "OutputBox",
        code_type="decode_center_size",
    ),
}
