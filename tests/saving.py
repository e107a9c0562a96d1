"""The checks that every saved model gets."""

import onnx

import interp
from tests.helpers import assert_close, ort_model

NEWEST_IN_ORT = 28


def checked_save(model, folder, **options):
    path = model.save(folder / "saved.onnx", **options).file
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path)


def assert_round_trip(proto, runs, folder, **tolerances):
    """Return the saved model, once interp and ONNX Runtime get the original's outputs from it."""
    model = interp.load(proto, optimize=False)
    saved = checked_save(model, folder)
    for feeds in runs:
        expected, actual = model.run(feeds), interp.load(saved, optimize=False).run(feeds)
        assert list(actual) == list(expected)
        assert_close(list(actual.values()), list(expected.values()), **tolerances)
        if saved.opset_import[0].version <= NEWEST_IN_ORT:
            assert_close(ort_model(saved, feeds), list(expected.values()), **tolerances)
    return saved


def operators_of(proto):
    return [node.op_type for node in proto.graph.node]
