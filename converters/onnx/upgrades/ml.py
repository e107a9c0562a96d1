"""Older operators of ai.onnx.ml."""

from ..upgrade import Draft, upgrade


@upgrade("ai.onnx.ml::LabelEncoder", before=2)
def _numbered_its_classes(node: Draft) -> None:
    classes = node.attributes.pop("classes_strings", ())
    node.key = "ai.onnx.ml::CategoryMapper"
    node.attributes |= {"cats_strings": classes, "cats_int64s": tuple(range(len(classes)))}
