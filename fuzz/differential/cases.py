"""A graph together with its inputs, in a form that is easy to edit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

import interp
from interp.ir.dtypes import Array, DType

_OPSET = 23
_ELEMENTS_SHOWN = 40


class Node(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[tuple[str, Any], ...] = ()
    form: str = ""
    """If it is part of a spelled-out form that may be fused, such as GELU: that form's result."""

    def get(self, attribute: str, default: Any = None) -> Any:
        return dict(self.attributes).get(attribute, default)

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.attributes)
        call = f"{self.op}{f'<{settings}>' if settings else ''}({', '.join(self.inputs)})"
        return f"{', '.join(self.outputs)} = {call}"


@dataclass(frozen=True)
class Case:
    title: str
    nodes: tuple[Node, ...]
    feeds: dict[str, Array]
    constants: dict[str, Array]
    outputs: tuple[str, ...]
    is_symbolic: bool = False
    """Whether the sizes of the first input are declared as symbols."""
    threads: int = 1

    @property
    def arrays(self) -> dict[str, Array]:
        return self.feeds | self.constants

    def model(self) -> onnx.ModelProto:
        shapes: dict[str, Sequence[int | str]] = {k: x.shape for k, x in self.feeds.items()}
        if self.is_symbolic and shapes:
            first = next(iter(shapes))
            shapes[first] = [f"size{axis}" for axis in range(len(shapes[first]))]
        inputs = [_declared(name, x.dtype, shapes[name]) for name, x in self.feeds.items()]
        return _model(self.nodes, inputs, self.outputs, self.constants)

    def pruned(self) -> Self:
        """Return the case without what its outputs do not need."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.update(node.inputs)
        feeds, constants = (
            {name: x for name, x in arrays.items() if name in needed}
            for arrays in (self.feeds, self.constants)
        )
        return replace(self, nodes=tuple(kept[::-1]), feeds=feeds, constants=constants)

    def save(self, folder: Path) -> None:
        """Write it as ONNX's own tests are laid out: `model.onnx`, and a file for each input."""
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.model(), folder / "model.onnx")
        for index, (name, x) in enumerate(self.feeds.items()):
            onnx.save_tensor(numpy_helper.from_array(x, name), folder / f"input_{index}.pb")

    def __str__(self) -> str:
        lines = [f"input {_shown(name, x)}" for name, x in self.feeds.items()]
        lines += [f"const {_shown(name, x)}" for name, x in self.constants.items()]
        return "\n".join([*lines, *map(str, self.nodes), f"return {', '.join(self.outputs)}"])


def as_written(node: Node, operands: Sequence[Array]) -> list[Array]:
    """Return what the operator's definition gives."""
    dtypes = tuple(x.dtype for x in operands)
    model = _model_of_one_node(node.op, node.attributes, dtypes, len(node.outputs))
    return list(model.run({f"x{index}": x for index, x in enumerate(operands)}).values())


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


@lru_cache(maxsize=2048)
def _model_of_one_node(
    op: str, attributes: tuple[tuple[str, Any], ...], dtypes: tuple[DType, ...], results: int
) -> interp.Model:
    inputs = [_declared(f"x{index}", dtype, None) for index, dtype in enumerate(dtypes)]
    outputs = tuple(f"y{index}" for index in range(results))
    node = Node(op, tuple(each.name for each in inputs), outputs, attributes)
    return interp.load(_model([node], inputs, outputs, {}), optimize=False)


def _declared(name: str, dtype: DType, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), shape)


def _model(
    nodes: Sequence[Node],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[str],
    constants: Mapping[str, Array],
) -> onnx.ModelProto:
    graph = helper.make_graph(
        [helper.make_node(n.op, n.inputs, n.outputs, **dict(n.attributes)) for n in nodes],
        "case",
        inputs,
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)])


def _shown(name: str, x: Array) -> str:
    distinct, counts = np.unique(x.astype(np.float64), return_counts=True)
    if x.size <= _ELEMENTS_SHOWN:
        contents = " ".join(map(str, x.flat))
    elif len(distinct) <= 4:
        contents = ", ".join(f"{n:,} of {v:.9g}" for v, n in zip(distinct, counts, strict=True))
    else:
        contents = f"from {distinct[0]:.9g} to {distinct[-1]:.9g}"
    return f"{name}: {x.dtype.name}{list(x.shape)} = {contents}"
