"""The arithmetic that a model asks for, from its inferred shapes."""

from pathlib import Path

import interp
from interp.model.shape_analysis import ShapeAnalysis, types_of_data
from interp.tools.inspection import costs
from models.inputs import Feeds


def count_flops(path: Path, calls: list[Feeds]) -> int | None:
    """What `interp inspect` counts, over `calls`. None if that depends on data, or is nothing."""
    graph = interp.load(path, optimize=False).source.graph
    counts = [
        costs.count_flops(ShapeAnalysis(graph, types_of_data(graph, feeds))) for feeds in calls
    ]
    if any(count.uncounted or not isinstance(count.flops, int) for count in counts):
        return None
    return sum(sum(count.known().values()) for count in counts) or None
