"""A part of the results as Parquet. All parts have one schema, whatever becomes of their rows."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from interp.ir.dtypes import FLOAT32, STRING, DType, in_numpy_dtype
from interp.ir.types import MapType, OptionalType, SequenceType, TensorType, Type
from interp.support.errors import UnsupportedError
from interp.tools.batch.batcher import Outcome
from interp.tools.batch.provenance import Provenance

MAX_EXAMPLES = 5
_OWN_COLUMNS = ("row", "id", "error")
_FAILURES_KEY, _PROVENANCE_KEY = b"interp", b"interp.making"


class Part(NamedTuple):
    """The rows from the position `start` on: first with their inputs, then with their outputs."""

    start: int
    ids: list[object]
    rows: list[Outcome]
    provenance: Provenance


class Failure(NamedTuple):
    row: int
    id: str
    error: str


class PartSummary(NamedTuple):
    rows: int
    failed: int
    examples: list[Failure]
    provenance: Provenance | None
    """None if an earlier version wrote the part."""
    obstacle: str | None
    """Why rows had run one at a time, up to this part."""


def read_summary(file: object) -> PartSummary:
    """Read a part's footer, which spares reading its rows."""
    metadata = pq.read_metadata(file)
    failed, examples = json.loads(metadata.metadata[_FAILURES_KEY])
    digests, obstacle = json.loads(metadata.metadata.get(_PROVENANCE_KEY, "[null, null]"))
    failures = [Failure(*example) for example in examples]
    return PartSummary(
        metadata.num_rows, failed, failures, digests and Provenance(*digests), obstacle
    )


class PartEncoder:
    def __init__(self, id_type: Any, outputs: Mapping[str, Type]) -> None:
        self._outputs = outputs
        fields = [("row", pa.int64()), ("id", id_type)]
        for name, type_ in outputs.items():
            column = _printable(name)
            while column in _OWN_COLUMNS or (column != name and column in outputs):
                column += "_"
            fields.append((column, _arrow_type(type_, name)))
        self.schema = pa.schema([*fields, ("error", pa.string())])

    def encode(self, part: Part, obstacle: str | None) -> Any:
        """Return the content of a part's file, as an Arrow buffer."""
        start, ids, outcomes, provenance = part
        errors = [_printable(x) if isinstance(x, str) else None for x in outcomes]
        columns = [pa.array(range(start, start + len(ids))), pa.array(ids, self.schema[1].type)]
        for (name, type_), field in zip(self._outputs.items(), [*self.schema][2:], strict=False):
            values = [None if isinstance(x, str) else x[name] for x in outcomes]
            columns.append(_column(values, type_, field.type))
        failures = [(start + i, str(ids[i]), x) for i, x in enumerate(errors) if x is not None]
        summary = json.dumps([len(failures), failures[:MAX_EXAMPLES]])
        origin = json.dumps([provenance, obstacle])
        schema = self.schema.with_metadata({_FAILURES_KEY: summary, _PROVENANCE_KEY: origin})
        table = pa.table([*columns, pa.array(errors, pa.string())], schema=schema)
        pa.default_memory_pool().release_unused()  # Arrow would keep earlier parts' buffers.
        sink = pa.BufferOutputStream()
        # Computed floats neither repeat nor compress, and trying takes time from the model.
        plain = {"use_dictionary": False, "compression": "none"}
        pq.write_table(table, sink, write_statistics=["row", "id"], **plain)
        return sink.getvalue()


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _stored_dtype(dtype: DType) -> DType:
    """Return the dtype of a column. Narrow floats are widened, as few readers know them."""
    if dtype == STRING:
        return dtype
    return FLOAT32 if dtype == np.float16 else in_numpy_dtype(np.empty(0, dtype)).dtype


def _element_type(dtype: DType) -> Any:
    return pa.string() if dtype == STRING else pa.from_numpy_dtype(_stored_dtype(dtype))


def _arrow_type(type_: Type, name: str) -> Any:
    if isinstance(type_, OptionalType):
        return _arrow_type(type_.element, name)
    if isinstance(type_, SequenceType):
        return pa.list_(_arrow_type(type_.element, name))
    if isinstance(type_, MapType) and isinstance(type_.element, TensorType):
        return pa.map_(_element_type(type_.key), _element_type(type_.element.dtype))
    if not isinstance(type_, TensorType) or type_.dims is None:
        raise UnsupportedError(f'neither the model nor the first rows tell the type of "{name}"')
    if type_.dtype.kind == "c":
        raise UnsupportedError(f'"{name}" is complex, unlike any column: choose with --output')
    nested = _element_type(type_.dtype)
    for _ in type_.dims:
        nested = pa.list_(nested)
    return nested


def _column(values: Sequence[Any], type_: Type, arrow_type: Any) -> Any:
    present = [value for value in values if value is not None]
    if not (present and isinstance(type_, TensorType) and type_.dims):
        return pa.array([_as_python(value, type_) for value in values], arrow_type)
    flat = np.concatenate(present, axis=None).astype(_stored_dtype(type_.dtype), copy=False)
    array = pa.array(flat, _element_type(type_.dtype))
    shapes = np.array([(0,) * type_.rank if x is None else x.shape for x in values], np.int64)
    for axis in reversed(range(type_.rank)):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(1))
        offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int32())
        mask = None if axis else pa.array([value is None for value in values])
        array = pa.ListArray.from_arrays(offsets, array, mask=mask)
    return array


def _as_python(value: Any, type_: Type) -> object:
    if value is None:
        return None
    if isinstance(type_, OptionalType):
        return _as_python(value, type_.element)
    if isinstance(type_, SequenceType):
        return [_as_python(item, type_.element) for item in value]
    if not isinstance(type_, TensorType):
        return [*value.items()]
    return np.asarray(value, _stored_dtype(type_.dtype)).tolist()
