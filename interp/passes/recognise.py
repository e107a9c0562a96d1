"""Replace spelled-out forms by the operators that they compute.

A rule changes an answer by rounding at most, where infinities and NaN count as answers. Rounding
includes that an intermediate value which is no longer computed cannot overflow or underflow.
No rule changes the rounding of a value that is exposed: see `exposure`.
"""

from collections.abc import Callable, Collection

from interp.ir.graph import Graph, Node, Value
from interp.passes.attention_gradients import with_attention_gradients
from interp.passes.narrowing import narrowed
from interp.passes.rewrite import rewrite
from interp.passes.rules import attention, gelu, normalization, products, softmax, views, weights

_RULES = (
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


def recognise(graph: Graph, exposed: Collection[Value], keeps: Callable[[Node], bool]) -> Graph:
    """Rewrite a typed and simplified graph, which the caller gives up."""
    graph = with_attention_gradients(graph, exposed, keeps)
    return narrowed(rewrite(graph, _RULES, exposed))
