"""The fallback for nodes without a kernel: their definitions, on CuPy's arrays where possible."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from interp.backends.cuda.codegen.structs import is_computable
from interp.backends.cuda.device import Device, allocation_of, map_arrays
from interp.backends.cuda.memory import CudaMemory, Upload
from interp.ir.dtypes import Array, DType
from interp.ir.graph import Node
from interp.ir.types import MAX_TRACKED, Data, TensorType, is_array, is_sequence
from interp.ops.operator import Operator, RunBody
from interp.ops.semantics import evaluate
from interp.program.steps import DefinitionStep, StepInfo
from interp.program.view import Buffer
from interp.runtime.eager import NodeRunner, run_eagerly, run_node
from interp.support.errors import Error

_SHAPE_INPUTS: dict[str, Sequence[int]] = {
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
"""The inputs that give sizes, axes or conditions, which definitions read on the host."""
_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
"""The operators that only hand tensors to their subgraphs, which take them from either side."""

_Compute = Callable[[list[Data], RunBody, Operator], list[Data]]


def suits_cupy(dtype: DType) -> bool:
    return is_computable(dtype) or dtype.kind == "c"


class _Expansion(Operator):
    """An operator that runs as its expansion, each of whose nodes is placed by itself."""

    original: Operator
    device: Device

    def eval(self, *inputs: Data) -> tuple[Data, ...]:
        graph, given = self.original.expansion_for(inputs), [x for x in inputs if x is not None]
        return tuple(run_eagerly(graph, given, partial(CudaNodeRunner, self.device)))


class _Placement:
    """Where one node's definition runs, and the transfer of its inputs.

    That is the host if it says so, if CuPy lacks a dtype, or once CuPy has refused a call.
    """

    def __init__(self, device: Device, op: Operator, dtypes: Iterable[DType]) -> None:
        self._device, self._op, self._expands = device, op, not op.defines("eval")
        self._is_control = op.name in _CONTROL_FLOW
        self._shape_inputs = _SHAPE_INPUTS.get(op.name, ())
        self.on_host = op.host_only or not self._supports(dtypes)
        self._uploads: dict[int, tuple[Array, Upload]] = {}
        """For each input, the last array from the host, so that a constant is uploaded once."""

    def run(self, compute: _Compute, inputs: list[Data], run_body: RunBody) -> list[Data]:
        device = self._device
        if not self.on_host and self._supports(x.dtype for x in inputs if is_array(x)):
            try:
                return self._run_on_device(compute, inputs, run_body)
            except Exception as error:
                if self._is_control or not _is_refusal(device, error):
                    raise
        results = compute(device.to_host(inputs), _then(run_body, device.to_host), self._op)
        self.on_host = True
        return results

    def _supports(self, dtypes: Iterable[DType]) -> bool:
        return self._is_control or all(map(suits_cupy, dtypes))

    def _run_on_device(
        self, compute: _Compute, inputs: list[Data], run_body: RunBody
    ) -> list[Data]:
        device = self._device
        placed = [self._placed(index, data) for index, data in enumerate(inputs)]
        body = run_body if self._is_control else _then(run_body, device.to_device)
        op = _Expansion(original=self._op, device=device) if self._expands else self._op
        # No result may be a view of an upload that later runs use too.
        cached = {allocation_of(upload.copy) for _, upload in self._uploads.values()}
        detached = partial(device.detached, cached)
        if any(map(is_sequence, placed)):  # Searching a long sequence would cost more than this.
            return compute([*map(detached, placed)], body, op)
        return map_arrays(compute(placed, body, op), detached)

    def _placed(self, index: int, data: Data) -> Data:
        device = self._device
        if index in self._shape_inputs:
            return device.to_host(data)
        if not is_array(data):  # The other operators on sequences only pass their items on.
            return device.to_device(data) if self._op.name == "ConcatFromSequence" else data
        if self._expands and data.ndim <= 1 and data.size <= MAX_TRACKED:
            return device.to_host(data)  # The expansion may depend on it.
        may_be_shape = self._is_control and data.size <= MAX_TRACKED
        if device.holds(data) or may_be_shape or not suits_cupy(data.dtype):
            return data
        if index not in self._uploads or self._uploads[index][0] is not data:
            self._uploads[index] = data, Upload(data, device.upload_persistent(data))
        return self._uploads[index][1].copy


def _then(run_body: RunBody, transfer: Callable[[Data], Data]) -> RunBody:
    return lambda body, inputs: transfer(run_body(body, inputs))


def _is_refusal(device: Device, error: BaseException) -> bool:
    """Return whether CuPy lacks what a definition asks for, as opposed to the GPU having failed.

    CuPy refuses with errors of every kind. If the data caused one, NumPy will raise it again.
    """
    while isinstance(error, Error) and error.__cause__:
        error = error.__cause__
    return not isinstance(error, (Error, MemoryError, *device.failures))


class CudaDefinition(_Placement):
    """A definition step, with its constants uploaded."""

    def __init__(
        self, memory: CudaMemory, step: DefinitionStep, constants: Mapping[Buffer, Array]
    ) -> None:
        dtypes = [x.dtype for x in (*step.reads, *step.writes) if x.dtype is not None]
        super().__init__(memory.device, step.op, dtypes)
        self._info = step.info
        for index, place in enumerate(() if self.on_host else step.inputs):
            if isinstance(place, Buffer) and place in constants and index not in self._shape_inputs:
                self._uploads[index] = constants[place], memory.upload(constants[place])

    @property
    def info(self) -> StepInfo:
        return self._info._replace(on_host=self.on_host)

    def __call__(self, inputs: list[Data]) -> list[Data]:
        # A program's nodes have no subgraphs, and its guards have checked their inputs.
        return self.run(lambda data, _, op: evaluate(op, data), inputs, run_eagerly)


class CudaNodeRunner(NodeRunner):
    def __init__(self, device: Device, node: Node) -> None:
        super().__init__(node)
        types = (value.type for value in (*node.operands, *node.outputs))
        dtypes = [type_.dtype for type_ in types if isinstance(type_, TensorType)]
        wanted = (each for each in node.op.set_attributes().values() if isinstance(each, np.dtype))
        self._placement = _Placement(device, node.op, [*dtypes, *wanted])

    @property
    def info(self) -> StepInfo:
        return StepInfo(None, self.node.labels, self._placement.on_host)

    def __call__(self, inputs: list[Data], run_body: RunBody) -> list[Data]:
        return self._placement.run(partial(run_node, self.node), inputs, run_body)
