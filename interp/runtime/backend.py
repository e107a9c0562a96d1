"""What a device must offer to a plan."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeAlias

from interp.ir.graph import Graph, Node
from interp.ir.types import Data

if TYPE_CHECKING:
    from interp.runtime.eager import NodeRunner

Sizes: TypeAlias = Mapping[str, int]
Runner: TypeAlias = Callable[[Sequence[Data]], list[Data]]


class Settings(NamedTuple):
    """How a model is to be run."""

    device: str = "cpu"
    threads: int | None = None
    optimize: bool = True
    precision: str = "float32"
    """What float32 products may round their operands to."""


class StepInfo(NamedTuple):
    kernel: str | None
    """The native kernel's name, or None for a NumPy definition."""
    labels: tuple[str, ...]
    """The user's nodes that the step stands for."""
    on_host: bool = False
    """Whether it takes tensors off a GPU, to run on the host."""


class Program(Protocol):
    """A graph in a device's terms, for any sizes of its symbols."""

    @property
    def steps(self) -> Sequence[StepInfo]: ...

    @property
    def is_self_contained(self) -> bool:
        """Whether `Backend.direct` serves its runners."""

    def bind(self, sizes: Sizes) -> Runner:
        """Work out sizes and offsets. The runner may be called from several threads at once."""


class Backend(Protocol):
    widens_halves: bool
    """Whether its kernels for float32 also serve the floats of 16 bits."""

    def keeps(self, node: Node) -> bool:
        """Whether to take this typed node as it is, rather than its expansion."""

    def lower(self, graph: Graph, typical: Sizes) -> Program:
        """Take a graph whose shapes all follow from its inputs'. `typical` only guides choices."""

    def node_runner(self, node: Node) -> "NodeRunner":
        """What runs a node outside any program, on concrete data."""

    def run(self, runner: Runner, inputs: Sequence[Data]) -> list[Data]:
        """One whole run, whose results belong to the caller and lie where the inputs do."""

    def direct(self, runner: Runner) -> Runner:
        """Return the quickest form of `run` for a self-contained program's runner.

        It takes the caller's arrays as they are, and gives no results if it has to decline them.
        """
