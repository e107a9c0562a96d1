"""The nodes that are right one by one, and wrong when they run together.

Asking for a value keeps its node from being fused with the next. So the search asks only for the
values that cross two cuts, and moves the cuts towards each other while the fault lasts.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence

from interp.ir.graph import Value

from .difference import difference
from .examination import Examination, Fault
from .sides import between, like


def find_fused_fault(exam: Examination) -> Fault | None:
    """For sides whose whole runs differ. It takes a few runs for each doubling of the graph."""
    search = _Search(exam)
    count = len(search.pieces)
    end = bisect_left(range(count), True, 1, key=lambda end: bool(search.between_cuts(0, end)))
    start = bisect_left(range(end), True, 1, key=lambda at: not search.between_cuts(at, end)) - 1
    if not (fault := search.between_cuts(start, end)):
        return None
    wrong = [value for value in fault.case.part.outputs if value.name == fault.node.value]
    return search.trial(start, wrong) or fault


class _Search:
    def __init__(self, exam: Examination) -> None:
        self._exam, self.pieces = exam, exam.b.pieces(exam.pairs)

    def between_cuts(self, start: int, end: int) -> Fault | None:
        made = {value for piece in self.pieces[start:end] for value in piece.part.outputs}
        return self.trial(start, [value for value in self._crossing(end) if value in made])

    def trial(self, start: int, outputs: Sequence[Value]) -> Fault | None:
        """Run both sides from a cut to `outputs`, on the reference's values at the cut."""
        exam, crossing = self._exam, self._crossing(start)
        starts, ends = ([exam.pairs[value] for value in values] for values in (crossing, outputs))
        theirs = dict(zip(starts, exam.a.compute(starts, {}), strict=True))
        own = zip(crossing, theirs.values(), exam.b.compute(crossing, {}), strict=True)
        ours = exam.b.given | {value: like(data, result) for value, data, result in own}
        part, twin = between(ours, outputs), between(exam.a.given | theirs, ends)
        fed = [ours[value] for value in part.inputs]
        results = exam.b.run(part, fed)
        expected = list(map(like, exam.a.compute(ends, theirs), results))
        for value, wanted, result in zip(outputs, expected, results, strict=True):
            if exam.tolerance.is_exceeded_by(difference(wanted, result)):
                node = exam.judged(part, twin, value, wanted, result, result)
                return exam.fault_of(node, part, twin, fed, expected)
        return None

    def _crossing(self, cut: int) -> list[Value]:
        """What the pieces before the cut hand on, to later ones or as outputs."""
        read = {*self._exam.outputs, *(v for piece in self.pieces[cut:] for v in piece.part.inputs)}
        return [
            value for piece in self.pieces[:cut] for value in piece.part.outputs if value in read
        ]
