"""The long tail: operators' array definitions, on CuPy's arrays where they can be."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from interp.backends.cuda.card import Card
from interp.backends.cuda.memory import (
    CudaMemory,
    Upload,
    allocation_of,
    fetched,
    run_detached,
    uploaded,
)
from interp.backends.cuda.structs import is_computable
from interp.ir.dtypes import Array, DType
from interp.ir.graph import Graph, Node
from interp.ir.types import MAX_TRACKED, Data, TensorType, is_array
from interp.ops.operator import Operator, RunBody
from interp.ops.semantics import evaluate
from interp.program.steps import DefinitionStep, StepInfo
from interp.program.view import Buffer
from interp.runtime.eager import NodeRunner, run_eagerly, run_node
from interp.support.errors import Error

_STEERING: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Reshape", "Squeeze", "Unsqueeze", "Expand", "Tile", "Slice"), range(1, 5)),
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin"), (1,)),
    **dict.fromkeys(("CumSum", "CumProd", "TopK", "AffineGrid", "SplitToSequence"), (1,)),
    **dict.fromkeys(("SequenceAt", "SequenceErase"), (1,)),
    **dict.fromkeys(("DFT", "Col2Im"), (1, 2)),
    **dict.fromkeys(("Pad", "Resize"), (1, 2, 3)),
    **dict.fromkeys(("MaxUnpool", "SequenceInsert", "ConvWeightGradient", "GatherGradient"), (2,)),
    "If": (0,),
    "Loop": (0, 1),
    "Range": (0, 1, 2),
    "STFT": (1, 3),
}
"""The inputs that give sizes, axes or choices. Definitions read those on the host."""

_CONTROL = ("If", "Loop", "Scan", "SequenceMap")
"""They only hand tensors to their subgraphs, which take them from either side."""

Compute = Callable[[list[Data], RunBody, Operator], list[Data]]


def suits_cupy(dtype: DType) -> bool:
    return is_computable(dtype) or dtype.kind == "c"


class _NodeByNode(Operator):
    """An operator's expansion, each of whose nodes is placed by itself."""

    original: Operator
    card: Card

    def eval(self, *inputs: Data) -> tuple[Data, ...]:
        graph = self.original.expansion_for(inputs)
        given = [x for x in inputs if x is not None]
        return tuple(run_eagerly(graph, given, partial(CudaNodeRunner, self.card)))


class Placement:
    """Puts one node's inputs where its definition needs them.

    A definition runs on the host if it says so, if CuPy lacks one of its dtypes, or once CuPy has
    refused one of its calls.
    """

    def __init__(self, card: Card, op: Operator, dtypes: Iterable[DType]) -> None:
        self._card, self._op = card, op
        self._steering, self._is_control = _STEERING.get(op.name, ()), op.name in _CONTROL
        self._expands = not op.defines("eval")
        self.on_host = op.host_only or not self._takes(dtypes)
        self._uploads: dict[int, tuple[Array, Upload]] = {}
        """For each input, the last array from the host, so that a constant is uploaded once."""

    def is_uploaded(self, index: int) -> bool:
        return not (self.on_host or index in self._steering)

    def keep(self, index: int, array: Array, upload: Upload) -> None:
        self._uploads[index] = array, upload

    def run(self, compute: Compute, inputs: list[Data], run_body: RunBody) -> list[Data]:
        card = self._card
        if not self.on_host and self._takes(x.dtype for x in inputs if is_array(x)):
            try:
                return self._run_on_device(compute, inputs, run_body)
            except Exception as error:
                if self._is_control or not _is_refusal(card, error):
                    raise
        results = compute(fetched(card, inputs), _then(run_body, partial(fetched, card)), self._op)
        self.on_host = True
        return results

    def _takes(self, dtypes: Iterable[DType]) -> bool:
        return self._is_control or all(map(suits_cupy, dtypes))

    def _run_on_device(self, compute: Compute, inputs: list[Data], run_body: RunBody) -> list[Data]:
        card = self._card
        placed = [self._placed(index, data) for index, data in enumerate(inputs)]
        body = run_body if self._is_control else _then(run_body, partial(uploaded, card))
        op = _NodeByNode(original=self._op, card=card) if self._expands else self._op
        kept = {allocation_of(upload.copy) for _, upload in self._uploads.values()}
        return run_detached(card, lambda given: compute([*given], body, op), placed, kept)

    def _placed(self, index: int, data: Data) -> Data:
        if index in self._steering:
            return fetched(self._card, data)
        if not is_array(data):
            is_joined = self._op.name == "ConcatFromSequence"  # The others only pass items on.
            return uploaded(self._card, data) if is_joined else data
        if self._expands and data.ndim <= 1 and data.size <= MAX_TRACKED:
            return fetched(self._card, data)  # The expansion may depend on it.
        may_steer = self._is_control and data.size <= MAX_TRACKED
        if self._card.holds(data) or may_steer or not suits_cupy(data.dtype):
            return data
        if index not in self._uploads or self._uploads[index][0] is not data:
            self.keep(index, data, Upload(data, self._card.keep(data)))
        return self._uploads[index][1].copy


def _then(run_body: RunBody, move: Callable[[Data], Data]) -> RunBody:
    def run(body: Graph, inputs: Sequence[Data]) -> list[Data]:
        return move(run_body(body, inputs))

    return run


def _is_refusal(card: Card, error: BaseException) -> bool:
    """Whether CuPy lacks what a definition asks for, as opposed to the GPU having failed.

    It refuses with errors of every kind. One that the data causes, NumPy raises again.
    """
    while isinstance(error, Error) and error.__cause__:
        error = error.__cause__
    return not isinstance(error, (Error, MemoryError, *card.failures))


class CudaDefinition:
    """A program's definition step. Its constants are uploaded once."""

    def __init__(
        self, memory: CudaMemory, step: DefinitionStep, constants: Mapping[Buffer, Array]
    ) -> None:
        dtypes = [x.dtype for x in (*step.reads, *step.writes) if x.dtype is not None]
        self._info, self._placement = step.info, Placement(memory.card, step.op, dtypes)
        for index, place in enumerate(step.inputs):
            array = constants.get(place) if isinstance(place, Buffer) else None
            if array is not None and self._placement.is_uploaded(index):
                self._placement.keep(index, array, memory.upload(array))

    @property
    def info(self) -> StepInfo:
        return self._info._replace(on_host=self._placement.on_host)

    def __call__(self, inputs: list[Data]) -> list[Data]:
        # A program's nodes have no subgraphs, and its guards have checked their inputs.
        return self._placement.run(lambda data, _, op: evaluate(op, data), inputs, run_eagerly)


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
        return self._placement.run(partial(run_node, self.node), inputs, run_body)
