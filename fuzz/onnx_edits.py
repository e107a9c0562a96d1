"""Changes to an ONNX model that keep it in step with its inputs, so that many mutants still run."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, cast

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from fuzz.chance import Chance
from interp.ir.dtypes import Array

MAX_ELEMENTS = 1 << 16
_USUAL_DTYPES = (1, 1, 1, 2, 3, 6, 7, 9, 10, 11, 16)
_WORDS = (
    *("SAME_UPPER", "SAME_LOWER", "VALID", "constant", "reflect", "edge", "wrap", "nearest"),
    *("linear", "cubic", "align_corners", "asymmetric", "tf_crop_and_resize", "floor", "ceil"),
    *("reverse", "bidirectional", "add", "max", "none", "mean", "border", "CRD", "not_larger"),
)


class OnnxMutant:
    def __init__(self, model: bytes, feeds: dict[str, Any], chance: Chance) -> None:
        self._proto, self.feeds, self._chance = onnx.load_from_string(model), dict(feeds), chance
        self._graph = self._proto.graph
        self._weights = {t.name: numpy_helper.to_array(t) for t in self._graph.initializer}
        self._changed: set[str] = set()

    def mutated(self) -> bytes:
        chance = self._chance
        edits: dict[Callable[[], None], int] = {
            self._resize_everywhere: 20,
            self._reshape_one: 10,
            self._change_contents: 20,
            self._change_attribute: 15,
            self._add_attribute: 12,
            self._change_dtype: 7,
            self._rewire: 6,
            self._swap_operator: 4,
            self._change_opset: 3,
        }
        for edit in chance.choices(
            [*edits], [*edits.values()], k=chance.choice((1, 1, 2, 2, 3, 5))
        ):
            edit()
        self._declare(as_weights=chance.one_in(2), as_symbols=chance.one_in(2))
        if chance.one_in(8):
            chance.edit_field(self._proto)
        return self._proto.SerializeToString()

    def _tensors(self) -> dict[str, Array]:
        given = {name: x for name, x in self.feeds.items() if isinstance(x, np.ndarray)}
        return given | self._weights

    def _put(self, name: str, array: Array) -> None:
        (self._weights if name in self._weights else self.feeds)[name] = array
        self._changed.add(name)

    def _put_shaped(self, name: str, x: Array, shape: tuple[int, ...]) -> None:
        if math.prod(shape) <= MAX_ELEMENTS and (x.size or x.dtype != object):
            self._put(name, np.resize(x, shape))

    def _resize_everywhere(self) -> None:
        tensors = self._tensors()
        if sizes := [size for x in tensors.values() for size in x.shape]:
            old, new = self._chance.choice(sizes), self._chance.size()
            for name, x in tensors.items():
                if old in x.shape and x.dtype != np.int64:
                    self._put_shaped(name, x, tuple(new if n == old else n for n in x.shape))

    def _reshape_one(self) -> None:
        if tensors := self._tensors():
            name, x = self._chance.choice([*tensors.items()])
            self._put_shaped(name, x, self._chance.shape(x.shape))

    def _change_contents(self) -> None:
        """Integers and short vectors are the likeliest to be indices, sizes and scales."""
        if tensors := self._tensors():
            odds = [1 + 4 * (x.dtype.kind == "i") + 2 * (x.size < 9) for x in tensors.values()]
            (name,) = self._chance.choices([*tensors], odds)
            self._put(name, self._chance.contents(tensors[name]))

    def _change_dtype(self) -> None:
        chance = self._chance
        if tensors := {k: x for k, x in self._tensors().items() if x.dtype.kind in "fiub"}:
            code = chance.randint(1, 26) if chance.one_in(3) else chance.choice(_USUAL_DTYPES)
            new, first = helper.tensor_dtype_to_np_dtype(code), chance.choice([*tensors])
            alike = [name for name, x in tensors.items() if x.dtype == tensors[first].dtype]
            for name in [first] if chance.one_in(3) else alike:
                with np.errstate(all="ignore"):
                    x = tensors[name].astype(np.float64)
                    self._put(name, (x.astype(str) if new.kind == "O" else x).astype(new))

    def _nodes(self) -> list[onnx.NodeProto]:
        return list(_walk(self._graph))

    def _change_attribute(self) -> None:
        if attributes := [a for node in self._nodes() for a in node.attribute]:
            self._vary(self._chance.choice(attributes))
        else:
            self._add_attribute()

    def _vary(self, attribute: AttributeProto) -> None:
        chance = self._chance
        if attribute.ints and not chance.one_in(5):
            index = chance.randrange(len(attribute.ints))
            attribute.ints[index] = chance.integer(attribute.ints[index])
        elif attribute.type == AttributeProto.INT:
            attribute.i = chance.integer(attribute.i)
        elif attribute.type == AttributeProto.FLOAT:
            attribute.f = chance.scalar(attribute.f)
        elif attribute.type == AttributeProto.STRING:
            attribute.s = chance.choice(_WORDS).encode()
        else:
            chance.edit_field(attribute)

    def _add_attribute(self) -> None:
        chance, node = self._chance, self._chance.choice(self._nodes())
        known = _schemas()[node.op_type].attributes if node.op_type in _schemas() else {}
        if absent := sorted(known.keys() - {attribute.name for attribute in node.attribute}):
            schema = known[chance.choice(absent)]
            kind = cast(Any, schema.type).value
            attribute = node.attribute.add(name=schema.name, type=kind)
            if kind == AttributeProto.INTS:
                lengths = [len(each.ints) for each in node.attribute if each.ints]
                attribute.ints.extend([1] * chance.choice([*lengths, 1, 2, 2, 4]))
            self._vary(attribute)

    def _rewire(self) -> None:
        chance, nodes = self._chance, self._nodes()
        node = chance.choice(nodes)
        names = ["", *self.feeds, *self._weights, *(name for n in nodes for name in n.output)]
        match chance.randrange(5):
            case 0:
                chance.edit_list(node.input)
            case 1:
                node.input.append(chance.choice(names))
            case 2:
                node.output.append(f"extra{len(names)}")
                self._graph.output.add(name=node.output[-1])
            case 3:
                self._graph.output.add(name=chance.choice(names))
            case _ if node.input:
                node.input[chance.randrange(len(node.input))] = chance.choice(names)

    def _swap_operator(self) -> None:
        node = self._chance.choice(self._nodes())
        fitting = [s for s in _schemas().values() if s.min_input <= len(node.input) <= s.max_input]
        schema = self._chance.choice(fitting)
        node.op_type, node.domain = schema.name, schema.domain
        for attribute in [each for each in node.attribute if each.name not in schema.attributes]:
            node.attribute.remove(attribute)

    def _change_opset(self) -> None:
        self._chance.choice(self._proto.opset_import).version = self._chance.randint(0, 29)

    def _declare(self, *, as_weights: bool, as_symbols: bool) -> None:
        """Write the tensors back. Real models have constants for all inputs but the first."""
        for stored in self._graph.initializer:
            if stored.name in self._changed:
                stored.CopyFrom(numpy_helper.from_array(self._weights[stored.name], stored.name))
        for index, declared in enumerate(list(self._graph.input)):
            name, x = declared.name, self.feeds.get(declared.name)
            if not (isinstance(x, np.ndarray) and declared.type.HasField("tensor_type")):
                continue
            if as_weights and (index or self._chance.one_in(8)):
                self._graph.initializer.append(numpy_helper.from_array(self.feeds.pop(name), name))
                self._graph.input.remove(declared)
            elif as_symbols or name in self._changed:
                open_ = [as_symbols and not self._chance.one_in(3) for _ in x.shape]
                dims = [f"{name}{i}" if open_[i] else size for i, size in enumerate(x.shape)]
                code = helper.np_dtype_to_tensor_dtype(x.dtype)
                declared.type.CopyFrom(helper.make_tensor_type_proto(code, dims))


def _walk(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g)


@cache
def _schemas() -> dict[str, defs.OpSchema]:
    return {schema.name: schema for schema in sorted(defs.get_all_schemas(), key=lambda s: s.name)}
