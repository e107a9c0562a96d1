"""The long tail: operators' array definitions, on CuPy's arrays where they can be."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from interp.backends.cuda.card import Card, DeviceArray
from interp.backends.cuda.memory import Resident, allocation_of, detached, each_array
from interp.backends.cuda.structs import is_computable
from interp.ir.dtypes import Array, DType
from interp.ir.errors import Error
from interp.ir.graph import Node
from interp.ir.types import MAX_TRACKED, Data, TensorType, is_array
from interp.ops.operator import Operator, RunBody
from interp.runtime.backend import StepInfo
from interp.runtime.eager import NodeRunner

_STEERING: dict[str, range | tuple[int, ...]] = {
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Slice"), range(1, 5)),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin"), (1,)),
    **dict.fromkeys(("CumSum", "CumProd", "TopK", "AffineGrid", "SplitToSequence"), (1,)),
    **dict.fromkeys(("Split", "OneHot", "CenterCropPad", "SequenceAt", "SequenceErase"), (1,)),
    **dict.fromkeys(("DFT", "Col2Im"), (1, 2)),
    **dict.fromkeys(("Pad", "Resize"), (1, 2, 3)),
    **dict.fromkeys(("MaxUnpool", "SequenceInsert", "ConvWeightGradient", "GatherGradient"), (2,)),
    **dict.fromkeys(("If", "ConstantOfShape"), (0,)),
    "Loop": (0, 1),
    "Range": (0, 1, 2),
    "STFT": (1, 3),
}
"""The inputs that give sizes, axes or choices. Definitions read those on the host."""

_REFUSALS = (AttributeError, NotImplementedError, TypeError, ValueError)


def suits_cupy(dtype: DType) -> bool:
    return is_computable(dtype) or dtype.kind == "c"


class Placement:
    """Puts one node's inputs where its definition needs them.

    A definition runs on the host if it says so, if CuPy lacks one of its dtypes, or once CuPy has
    refused one of its calls.
    """

    def __init__(self, card: Card, op: Operator, dtypes: Iterable[DType]) -> None:
        self._card, self._op = card, op
        self._steering = _STEERING.get(op.name, ())
        self.on_host = op.host_only or not (op.bodies or all(map(suits_cupy, dtypes)))
        self._uploads: dict[int, tuple[Array, Resident]] = {}
        """For each input, the last array from the host, so that a constant is uploaded once."""

    def uploads(self, index: int) -> bool:
        return not (self.on_host or index in self._steering)

    def keep(self, index: int, array: Array, resident: Resident) -> None:
        self._uploads[index] = array, resident

    def run(self, compute: Callable[[list[Data]], list[Data]], inputs: list[Data]) -> list[Data]:
        if not (self._op.bodies or all(suits_cupy(x.dtype) for x in inputs if is_array(x))):
            self.on_host = True
        if not self.on_host:
            try:
                results = compute([self._placed(index, x) for index, x in enumerate(inputs)])
            except (Error, *_REFUSALS) as error:
                if self._op.bodies or not _is_refusal(error):
                    raise
            else:
                kept = {allocation_of(each.copy) for _, each in self._uploads.values()}
                return detached(self._card, results, kept) if kept else results
        results = compute([self._fetched(data) for data in inputs])
        self.on_host = True
        return results

    def _fetched(self, data: Data) -> Data:
        return each_array(data, lambda x: self._card.download(x) if self._card.holds(x) else x)

    def _placed(self, index: int, data: Data) -> Data:
        if index in self._steering:
            return self._fetched(data)
        if not isinstance(data, np.ndarray):
            is_joined = self._op.name == "ConcatFromSequence"  # The others only pass items on.
            return each_array(data, self._uploaded) if is_joined else data
        if self._op.bodies and (data.size <= MAX_TRACKED or not suits_cupy(data.dtype)):
            return data  # A subgraph takes its inputs from either side, and these may steer it.
        if index not in self._uploads or self._uploads[index][0] is not data:
            self.keep(index, data, Resident(data, self._card.upload(data)))
        return self._uploads[index][1].copy

    def _uploaded(self, array: DeviceArray) -> DeviceArray:
        return array if self._card.holds(array) else self._card.upload(array)


def _is_refusal(error: BaseException) -> bool:
    """Whether the error may be CuPy's own. One of the data is raised again by NumPy."""
    while isinstance(error, Error) and error.__cause__:
        error = error.__cause__
    return isinstance(error, _REFUSALS)


class CudaNodeRunner(NodeRunner):
    def __init__(self, card: Card, node: Node) -> None:
        super().__init__(node)
        types = (value.type for value in (*node.operands, *node.outputs))
        dtypes = [type_.dtype for type_ in types if isinstance(type_, TensorType)]
        wanted = (each for each in node.op.set_attributes().values() if isinstance(each, np.dtype))
        self._placement = Placement(card, node.op, [*dtypes, *wanted])

    @property
    def info(self) -> StepInfo:
        return StepInfo(None, self.node.labels, self._placement.on_host)

    def __call__(self, inputs: list[Data], run_body: RunBody) -> list[Data]:
        return self._placement.run(partial(super().__call__, run_body=run_body), inputs)
