"""What each input and output of a decoder's graph is for."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from interp.ir.dims import Dim
from interp.ir.dtypes import is_integer
from interp.ir.graph import Graph, nodes_behind
from interp.model.interface import ValueInfo
from interp.model.model import Model
from interp.support.errors import UnsupportedError
from interp.support.numbered import fold_names
from interp.tools.generation.config import Config
from interp.tools.generation.files import encoder_decoder_error

_ROLES = (
    *("input_ids", "attention_mask", "position_ids", "cache_position"),
    *("use_cache_branch", "logits_to_keep", "num_logits_to_keep"),
)
"""The usual names of the inputs that a decoder fills."""
_RENAMINGS = ("past_key_values", "present"), ("past", "present")
"""How exporters name an output of state after its input."""
_CAUSAL_SUFFIXES = "ForCausalLM", "LMHeadModel", "ForConditionalGeneration"


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs of a decoder."""

    inputs: Mapping[str, ValueInfo]
    """The inputs other than state, by their usual names."""
    logits: ValueInfo
    state: Mapping[str, str]
    """The output that each input of state takes its next value from."""
    empty_state: Mapping[ValueInfo, tuple[int, ...]]
    """The shapes of state before the first token, where the graph and the config give them."""
    vocab_size: int | None
    thresholds: tuple[int, ...]
    """The lengths beyond which the graph takes another branch, which outdates a cache."""

    @property
    def takes_one_token(self) -> bool:
        shape = self.inputs["input_ids"].shape
        return shape is not None and shape[1] == 1


def read_signature(source: str, model: Model, config: Config) -> Signature:
    """Match a model's inputs and outputs to their roles. `source` names the model in errors."""
    given = {info.name: info for info in model.inputs}
    declared = zip(model.outline.graph.outputs, model.outline.output_hints, strict=True)
    outputs = {value.name: ValueInfo(value.name, hint) for value, hint in declared}
    if any("encoder" in name for name in given):
        raise encoder_decoder_error(source)

    names = {role: config.names.get(role, role) for role in _ROLES}
    inputs = {role: given[name] for role, name in names.items() if name in given}
    state = dict(_state_pairs(given, outputs, config))
    logits = outputs.get(config.names.get("logits", "logits"))
    if problem := _why_no_decoder(given, inputs.get("input_ids"), logits, bool(state), config):
        raise UnsupportedError(f"{source}: is not a language model that generates text: {problem}")
    if others := [name for name in given if name not in state and name not in names.values()]:
        listed = ", ".join(fold_names(others))
        raise UnsupportedError(f"{source}: has inputs that generation has no value for: {listed}")
    assert logits is not None

    ids = inputs["input_ids"]
    if ids.shape and any(isinstance(dim, int) and dim != 1 for dim in ids.shape):
        raise UnsupportedError(f"{source}: takes only {ids}: export it with dynamic axes")
    batch = ids.shape[0] if ids.shape else None
    shapes = {given[name]: _empty_shape(given[name], batch, config) for name in state}
    width = logits.shape[-1] if logits.shape else None
    return Signature(
        inputs,
        logits,
        state,
        empty_state={info: shape for info, shape in shapes.items() if shape is not None},
        vocab_size=width if isinstance(width, int) else config.vocab_size,
        thresholds=tuple(
            _thresholds(model.outline.graph, names["attention_mask"]) if state else ()
        ),
    )


def _thresholds(graph: Graph, mask: str) -> Iterator[int]:
    """Yield each `n` of an `If(length > n)`. So LongRoPE picks other angles for a long text."""
    for node in graph.nodes:
        test = node.operands[0].producer if node.op.name == "If" and node.operands else None
        if not (test and test.op.name == "Greater" and len(test.operands) == 2):
            continue
        length, bound = test.operands[0], test.operands[1].constant
        shapes = (each for each in nodes_behind([length]) if each.op.name == "Shape")
        is_length = any(value.name == mask for each in shapes for value in each.operands)
        if is_length and bound is not None and bound.size == 1 and is_integer(bound.dtype):
            yield bound.item()


def _why_no_decoder(
    given: Collection[str],
    ids: ValueInfo | None,
    logits: ValueInfo | None,
    has_state: bool,
    config: Config,
) -> str | None:
    if ids is None:
        name = config.names.get("input_ids", "input_ids")
        return f'it has no input "{name}", only {", ".join(fold_names(given)) or "constants"}'
    if not (ids.dtype and is_integer(ids.dtype)) or (ids.shape is not None and len(ids.shape) != 2):
        return f"it takes {ids}, and not integers [batch, tokens]"
    if logits is None:
        return f'it has no output "{config.names.get("logits", "logits")}"'
    if has_state:
        return None
    # A classifier or a masked language model has the same names as a decoder without a cache.
    if logits.shape is not None and len(logits.shape) != 3:
        return f"it gives {logits}, and not [batch, tokens, vocabulary]"
    kinds = config.architectures
    if kinds and not any(kind.endswith(_CAUSAL_SUFFIXES) for kind in kinds):
        return f"it is a {kinds[0]}"
    return None


def _state_pairs(
    inputs: Collection[str], outputs: Collection[str], config: Config
) -> Iterator[tuple[str, str]]:
    patterns = [
        (past, present)
        for key, past in config.names.items()
        if key.startswith("past")
        and (present := config.names.get(key.replace("past", "present", 1)))
    ]
    for name in inputs:
        layer = _layer_of(name)
        named = (b.replace("%d", layer) for a, b in patterns if a.replace("%d", layer) == name)
        usual = (name.replace(a, b, 1) for a, b in _RENAMINGS if a in name)
        if output := next((each for each in (*named, *usual) if each in outputs), None):
            yield name, output


def _layer_of(name: str) -> str:
    return found[0] if (found := re.search(r"\d+", name)) else ""


def _empty_shape(info: ValueInfo, batch: Dim | None, config: Config) -> tuple[int, ...] | None:
    """Return the shape of an input of state for a batch of one that has no tokens yet."""
    if info.shape is None:
        return None
    sizes = [dim if isinstance(dim, int) else None for dim in info.shape]
    symbols = {axis: str(dim) for axis, dim in enumerate(info.shape) if sizes[axis] is None}
    batches = [axis for axis, name in symbols.items() if name == str(batch) or "batch" in name]
    for axis in batches or symbols.keys() & {0}:
        # Older exports of BLOOM and Falcon merge the heads into the batch.
        sizes[axis] = config.kv_heads if "head" in symbols[axis] else 1

    if len(sizes) == 4 and sizes[2] is None and sizes.count(None) > 1:
        sizes[1], sizes[3] = sizes[1] or config.kv_heads, sizes[3] or config.head_size
    if None in sizes[:1] or sizes.count(None) > 1:
        return None
    layer = _layer_of(info.name)
    slots = config.window_slots.get(int(layer), 0) if layer else 0
    return tuple(slots if size is None else size for size in sizes)
