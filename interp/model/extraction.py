"""Extraction of the part of a model between chosen values."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from interp.formats.source import LodOrigin, Source
from interp.ir.dims import Dim, is_data_dependent, symbol, symbol_name
from interp.ir.graph import Graph, Node, Value, with_subgraphs
from interp.ir.types import UNKNOWN, TensorType, Type
from interp.model.file_nodes import file_nodes
from interp.model.names import Names, as_names
from interp.model.shape_analysis import ShapeAnalysis
from interp.ops.control.subgraphs import with_captured
from interp.ops.semantics import with_label
from interp.ops.unreadable import Unreadable
from interp.support.errors import InputError


def extract(
    model: Source, names: Names, inputs: Iterable[str] | None, outputs: Iterable[str] | None
) -> Source:
    whole = model.graph
    named = () if inputs is None else as_names(inputs)
    starts = names.matching(named)
    ends = whole.outputs if outputs is None else names.matching(as_names(outputs))
    if not ends:
        raise InputError("the part needs at least one output")
    part = whole.cut(starts, ends)
    nodes = [node for graph in with_subgraphs(part) for node in graph.nodes]
    for node in nodes:
        if isinstance(node.op, Unreadable):
            raise with_label(node.label, node.op.error)
    read = {value for node in nodes for value in node.operands}
    read.update(value for graph in with_subgraphs(part) for value in graph.outputs)
    # A glob may match values that the part has no use for.
    if unused := [value.name for value in starts if value not in read and value.name in named]:
        wanted = ", ".join(f'"{value.name}"' for value in ends[:3]) + ", ..." * (len(ends) > 3)
        raise InputError(f'"{unused[0]}" is not needed to compute {wanted}')
    part.inputs = [value for value in dict.fromkeys([*starts, *whole.inputs]) if value in read]
    types = _input_types(whole, part.inputs)
    hints = dict(zip(whole.outputs, model.output_hints, strict=False))
    source = source_of(model, part, types)
    source = replace(source, output_hints=[hints.get(value, UNKNOWN) for value in ends])
    return _with_lod(source, model)


def source_of(whole: Source, part: Graph, types: Mapping[Value, Type]) -> Source:
    """Return a copy of `part` whose inputs have these types. It shares the weights."""
    graph = copy_graph(part, types)
    graphs = list(with_subgraphs(graph))
    stored = (value for each in graphs for value in each.values() if value.constant is not None)
    weights = [value for value in dict.fromkeys(stored) if value.name]
    return Source(
        graph,
        whole.format,
        output_hints=[UNKNOWN] * len(graph.outputs),
        opsets=whole.opsets,
        operator_counts=Counter(node.operator for each in graphs for node in file_nodes(each)),
        weights=weights,
        overridable=whole.overridable.intersection(value.name for value in weights),
        metadata=whole.metadata,
    )


def copy_graph(part: Graph, types: Mapping[Value, Type]) -> Graph:
    """Copy `part` into a graph of its own, whose inputs have these types and no producers."""
    if any(value.constant is not None for value in part.inputs):
        part = with_captured(part, part.inputs)
    copies = {value: Value(value.name, types[value]) for value in part.inputs}
    nodes = []
    for node in part.nodes:
        results = [Value("" if v in copies else v.name, v.type) for v in node.outputs]
        inputs = [value and copies.get(value, value) for value in node.inputs]
        nodes.append(Node(node.op, inputs, results, node.name, node.origins))
        for value, result in zip(node.outputs, results, strict=True):
            copies.setdefault(value, result)
    return Graph([copies[v] for v in part.inputs], nodes, [copies.get(v, v) for v in part.outputs])


def _input_types(whole: Graph, inputs: list[Value]) -> dict[Value, Type]:
    """Infer the types of a part's inputs, though other nodes of the model may have errors."""
    own, before = set(whole.inputs), whole.cut(whole.inputs, inputs)
    analysis = ShapeAnalysis(before, [value.type for value in whole.inputs])
    renamed: dict[Dim, Dim] = {}

    def declarable(dim: Dim, name: str) -> Dim:
        # An input's size must be a number or a bare symbol. Sizes that are equal stay so.
        bare = symbol_name(dim)
        if isinstance(dim, int) or (bare and not is_data_dependent(bare)):
            return dim
        return renamed.setdefault(dim, symbol(name))

    def type_for(value: Value) -> Type:
        type_ = analysis.type_of(value)
        if type_ == UNKNOWN and analysis.problems:
            raise InputError(f'the type of "{value.name}" is hidden by {analysis.problems[0]}')
        if value in own or not isinstance(type_, TensorType):
            return type_
        dims = type_.dims and [declarable(d, f"{value.name}_{i}") for i, d in enumerate(type_.dims)]
        return type_.with_shape(dims)

    return {value: type_for(value) for value in inputs}


def _with_lod(part: Source, whole: Source) -> Source:
    """Rebase the LoD on the part's inputs: it enters with the first of them that it reaches."""
    names = [value.name for value in part.graph.inputs]
    entries = [(name, whole.lods[name]) for name in names if name in whole.lods]

    def rebased(origin: LodOrigin) -> LodOrigin | None:
        for name, entry in entries:
            if entry.input == origin.input and entry.dropped <= origin.dropped:
                return LodOrigin(name, origin.dropped - entry.dropped)
        return None

    offsets = {name: rebased(whole.offsets[name]) for name in names if name in whole.offsets}
    for name in (name for name, origin in offsets.items() if origin is None):
        lost = whole.offsets[name].input
        raise InputError(f'the part reads the LoD of "{lost}", which none of its inputs carries')
    lods = {name: rebased(origin) for name, origin in whole.lods.items()}
    return replace(
        part,
        lods={name: origin for name, origin in lods.items() if origin},
        offsets={name: origin for name, origin in offsets.items() if origin},
    )
