"""The attributes of loops that a file does not spell as attributes."""

from collections.abc import Mapping

from interp.support.errors import UnsupportedError
from interp.support.limits import RANK

from .proto import pb

_RANKS = ("counter_rank", "condition_rank")
LOOP_ATTRIBUTES = (*_RANKS, "replays")
"""Those that only the IR has."""


def with_declared_ranks(
    key: str, values: dict[str, object], attributes: Mapping[str, pb.AttributeProto]
) -> dict[str, object]:
    """Add to a Loop's attributes the ranks that its body declares for its first two inputs."""
    if unknown := [name for name in LOOP_ATTRIBUTES if name in values]:
        raise UnsupportedError(f"has the unknown attribute {', '.join(unknown)}")
    inputs = attributes["body"].g.input if key == "Loop" and "body" in attributes else []
    ranks = [len(declared.type.tensor_type.shape.dim) for declared in inputs[:2]]
    RANK.require(max(ranks, default=0))
    return values | {name: rank for name, rank in zip(_RANKS, ranks, strict=False) if rank}
