"""The list of passes, in order. Nothing else calls one.

A pass changes an answer by rounding at most, where infinities and NaN count as answers. Rounding
includes that an intermediate value which is no longer computed cannot overflow or underflow.
No pass changes the rounding of a value that reaches a decision: see `exposure`.
"""

from collections.abc import Mapping
from typing import Protocol

from interp.ir.graph import Graph, Node, Value
from interp.ir.guards import Guards
from interp.ir.types import Type
from interp.passes.attention_gradients import with_attention_gradients
from interp.passes.cache_lengths import with_cache_lengths_as_sizes
from interp.passes.dequantization import with_dequantized_products
from interp.passes.fusion import FusedGraph, Rule, fuse
from interp.passes.journal import note_stage
from interp.passes.narrowing import narrowed
from interp.passes.order import ordered
from interp.passes.partition import Remainder, partition
from interp.passes.rewrite import rewrite
from interp.passes.rules import attention, gelu, normalization, products, softmax, views, weights
from interp.passes.simplify import Simplifier
from interp.passes.widening import WideningSimplifier, widened

_PATTERNS = (
    normalization.layer_normalization,
    normalization.layer_normalization_as_affine_map,
    normalization.rms_normalization,
    normalization.absorb_scale,
    normalization.absorb_bias,
    gelu.gelu,
    softmax.softmax,
    softmax.log_softmax,
    attention.attention,
    attention.shared_heads,
    weights.scale_convolution,
    weights.shift_convolution,
    weights.scale_product,
    weights.shift_product,
    products.unflatten_product,
    views.merge_padding,
    views.merge_reshapes,
)


class Capabilities(Protocol):
    """What the passes need to know of a backend."""

    widens_halves: bool
    """Whether its kernels for float32 also serve the floats of 16 bits."""
    concats_in_place: bool
    """Whether its kernels are as fast on some of a wider image's channels as on a dense image."""

    def keeps(self, node: Node) -> bool:
        """Return whether to take this typed node as it is, rather than its expansion."""

    def find_rule(self, node: Node) -> Rule: ...


def run_passes(
    graph: Graph, types: Mapping[Value, Type], guards: Guards, backend: Capabilities
) -> tuple[FusedGraph, Remainder]:
    """Optimise the first segment of `graph` for inputs of these types. `graph` stays as it is."""
    simplifier = (WideningSimplifier if backend.widens_halves else Simplifier)(
        backend.keeps, guards
    )
    segment, exposed, remainder = partition(graph, types, _before_typing, simplifier)
    note_stage("simplified", segment)
    segment = with_attention_gradients(segment, exposed, simplifier.keeps)
    segment = rewrite(segment, _PATTERNS, exposed)
    segment = narrowed(segment)
    segment = ordered(segment)
    note_stage("recognised", segment)
    if backend.widens_halves and (wide := widened(segment, backend.keeps)) is not segment:
        segment = ordered(wide)
    return fuse(segment, backend.find_rule, concats_in_place=backend.concats_in_place), remainder


def _before_typing(graph: Graph) -> Graph:
    """Run the passes that must come before folding, on the graph and on each inlined branch."""
    graph = with_cache_lengths_as_sizes(graph)
    return with_dequantized_products(graph)
