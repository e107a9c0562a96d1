"""`Model`: a loaded graph, and all that can be asked of it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from interp.backends import backend_for, checked
from interp.formats.source import Origin, Source
from interp.ir.dtypes import is_float
from interp.ir.graph import Graph, Value
from interp.ir.types import Data, type_of
from interp.model.inputs import conflicting_sizes
from interp.model.interface import Interface, ValueInfo
from interp.model.lod import with_lod
from interp.model.names import Names, as_names
from interp.model.requests import NO_STREAMING, Request, Streaming, plan_for, with_last_positions
from interp.model.saving import Saved, save_model
from interp.runtime.backend import Backend, Settings, owned
from interp.runtime.dispatch import DispatchCache, needs_no_conversion
from interp.runtime.eager import run_eagerly
from interp.runtime.plan_cache import NO_CACHE, PlanCache
from interp.shapes.infer import infer_graph
from interp.support.cache import LruCache
from interp.support.deadline import time_limit
from interp.support.errors import InputError, ShapeError
from interp.support.mapping import MappedFiles
from interp.support.memory import is_out_of_memory, oom_message, reporting_oom
from interp.support.numbered import fold_typed
from interp.support.properties import cached_property
from interp.support.supervision import run_on_worker

if TYPE_CHECKING:
    from interp.autodiff.gradient_source import GradientSource
    from interp.model.stepping import Step
    from interp.model.stream import Stream

_MAX_PLANS = 16
_NOTEBOOK_SUMMARY = "interp.tools.report.notebook:summary_html"
"""The HTML renderer, named and not imported because tools build on `Model`."""


class Model:
    """A model, as `interp.load` returns it. It never changes, so threads can share it.

    Its public members are those that `docs/python.md` lists. The others serve interp's tools.
    """

    def __init__(
        self,
        source: Source,
        device: str,
        threads: int | None,
        *,
        optimize: bool,
        precision: str = "float32",
        stored: PlanCache = NO_CACHE,
    ) -> None:
        self.outline, self.stored = source, stored
        """`outline` is `source` for those who read no weights, and need not wait for its check."""
        self.settings = checked(Settings(device, threads, optimize, precision))
        self.origin: Origin | None = None
        self.names = Names(source)
        self.interface = Interface(source, self.names, self.settings.device)
        self.dispatch = DispatchCache()
        self._requests: LruCache[Request] = LruCache(_MAX_PLANS)
        self._gradients: LruCache[tuple[Model, GradientSource]] = LruCache(_MAX_PLANS)

    @property
    def source(self) -> Source:
        self.stored.require_weights()
        return self.outline

    @property
    def inputs(self) -> list[ValueInfo]:
        return self.interface.inputs

    @property
    def outputs(self) -> list[ValueInfo]:
        return list(self._outputs)

    @cached_property
    def _outputs(self) -> list[ValueInfo]:
        return self.stored.remembered("outputs", lambda: self.interface.outputs)

    def run(
        self,
        inputs: Mapping[str, object],
        outputs: Iterable[str] | None = None,
        *,
        timeout: float | None = None,
    ) -> dict[str, Any]:
        """Compute the model's outputs, or the values that `outputs` names or matches as globs.

        `inputs` may also replace any other value, and then only what is still needed runs.
        """
        names = outputs if outputs is None or type(outputs) is tuple else as_names(outputs)
        if timeout is not None:
            return self._run_within(timeout, inputs, names)
        if files := self.outline.files:  # Without a context manager, which takes a microsecond.
            files.require_unchanged()
        try:
            entry = self.dispatch.entry(inputs, names)
            if entry and (results := entry.runner([inputs[name] for name in entry.inputs])):
                return dict(zip(entry.outputs, results))  # noqa: B905 - a keyword is slower.
            return self._run(inputs, names)
        except ShapeError as error:
            self.explain(error, *self.prepared(inputs, names))
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise InputError(oom_message("the run", error)) from error
            raise
        finally:
            if files:
                files.require_unchanged()

    def stream(self, state: Mapping[str, str]) -> Stream:
        """Return a stream, whose runs carry each output in `state` to the input that is its key.

        A `*` stands for the same text in both names. The state starts as zeros, and where it grows
        as empty. It is updated in place where the graph allows.
        """
        from interp.model.stream import Stream

        return Stream(self, state)

    @reporting_oom("the run", InputError)
    def steps(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> Iterator[Step]:
        """Run the graph as written, one node each time that the iterator is advanced."""
        from interp.model.stepping import steps

        return _checking_files(steps(*self.prepared(inputs, outputs)), self.source.files)

    @reporting_oom("extracting a part")
    def extract(
        self, inputs: Iterable[str] | None = None, outputs: Iterable[str] | None = None
    ) -> Model:
        """Return the part between these values, by name or glob, with the inputs it needs."""
        from interp.model.extraction import extract

        return self.derived(extract(self.source, self.names, inputs, outputs))

    def backward(
        self,
        inputs: Mapping[str, object],
        output_grads: Mapping[str, object],
        wrt: Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """Return the gradients of the inputs, weights or other values in `wrt`, by their names.

        `output_grads` holds the gradients of some outputs or other values. `wrt` defaults to the
        inputs that are floats.
        """
        return self._differentiate(inputs, output_grads, wrt, with_values=False)[1]

    def run_and_backward(
        self,
        inputs: Mapping[str, object],
        output_grads: Mapping[str, object],
        wrt: Iterable[str] | None = None,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the values that `output_grads` names and `backward`'s result, from one run."""
        return self._differentiate(inputs, output_grads, wrt, with_values=True)

    @reporting_oom("differentiating the model")
    def gradient(self, of: Iterable[str], wrt: Iterable[str] | None = None) -> Model:
        """Return a model that also takes `y@grad` for each `y` of `of`.

        Its outputs are `of`, and `x@grad` for each `x` of `wrt`.
        """
        return self._gradient(as_names(of), self._wrt(wrt))[0]

    @reporting_oom("inferring shapes")
    def infer_shapes(self, inputs: Mapping[str, object] | None = None) -> dict[str, ValueInfo]:
        """Return the type of every value, without running the model.

        An input is given as a tuple of sizes and symbols' names, or as its data, from which shape
        rules then read what they need. One that is left out keeps its declared shape.
        """
        with self.source.files.reading():
            return self.interface.infer_shapes(inputs)

    @reporting_oom("saving the model")
    def save(self, path: str | os.PathLike[str], *, external_data: bool | None = None) -> Saved:
        """Write the model as standard ONNX. By default, large weights go in a file beside it."""
        if not isinstance(path, str | os.PathLike) or "\0" in (name := os.fsdecode(path)):
            raise InputError(f"a model is saved to a path, which {path!r} is not")
        types = [info.type for info in self.outputs]
        return save_model(self.source, types, Path(os.path.expanduser(name)), external_data)  # noqa: PTH111

    def prepared(
        self, inputs: Mapping[str, object], outputs: Iterable[str] | None = None
    ) -> tuple[Graph, list[Data]]:
        """Return the part of the graph that `run` would run, and its inputs."""
        request = self.request(inputs, None if outputs is None else as_names(outputs))
        self.source.files.require_unchanged()
        return request.graph, self.data_for(request, inputs)

    def derived(self, source: Source) -> Model:
        """Return a model of another graph, on this model's device and packed weights."""
        source, stored = replace(source, files=self.source.files), self.stored.for_other_graphs()
        model = Model(source, **self.settings._asdict(), stored=stored)
        if self.settings.optimize:
            model.backend = self.backend
        return model

    @cached_property
    def backend(self) -> Backend:
        return backend_for(self.settings)

    def find(self, name: str) -> Value:
        self.stored.require_weights()
        return self.names.find(name)

    def _run_within(
        self, seconds: float, inputs: Mapping[str, object], names: tuple[str, ...] | None
    ) -> dict[str, Any]:
        """Run on a thread that can be left behind, unless the run is brief or on a GPU's stream."""
        with time_limit(seconds):
            entry = self.dispatch.entry(inputs, names)
            if self.settings.device != "cpu" or (entry and entry.is_brief):
                return self.run(inputs, names)
            start = time.perf_counter()
            results = run_on_worker(lambda: self.run(inputs, names))
            self.dispatch.note_time(inputs, names, time.perf_counter() - start)
            return results

    def _run(self, inputs: Mapping[str, object], names: tuple[str, ...] | None) -> dict[str, Any]:
        """Check and convert the inputs, run, and prepare the dispatch cache for calls alike."""
        graph, _, plan = request = self.request(inputs, names := names and as_names(names))
        data, cache = self.data_for(request, inputs), self.dispatch
        results = self.run_request(request, data)
        if plan and needs_no_conversion(inputs, graph, data) and (entry := plan.entry(data, cache)):
            cache.add_entry(inputs, names, entry)
        return {
            value.name: with_lod(result, self.outline.lods.get(value.name), inputs)
            for value, result in zip(graph.outputs, results, strict=True)
        }

    def explain(self, error: ShapeError, graph: Graph, data: list[Data]) -> None:
        """Raise the error again with the origins of its sizes, if inference can trace them."""
        if conflict := conflicting_sizes(graph.inputs, data):
            raise self.interface.error(conflict) from error
        infer_graph(graph, [type_of(x) for x in data])

    def request(
        self,
        inputs: Mapping[str, object],
        names: tuple[str, ...] | None,
        streaming: Streaming = NO_STREAMING,
    ) -> Request:
        key = frozenset(self.interface.by_name(inputs)), names, streaming
        return self._requests.get(key, lambda: self._make_request(*key))

    def data_for(self, request: Request, given: Mapping[str, object]) -> list[Data]:
        pairs = zip(request.graph.inputs, request.types, strict=True)
        return [self.interface.data_for(value, type_, given) for value, type_ in pairs]

    def run_request(self, request: Request, data: list[Data]) -> list[Data]:
        if request.plan:
            return self.backend.run(partial(request.plan.run, cache=self.dispatch), data)
        return self._run_eagerly(request.graph, data)

    def _make_request(
        self, given: frozenset[str], names: tuple[str, ...] | None, streaming: Streaming
    ) -> Request:
        graph = self.interface.graph_for(given, names)
        if streaming.last:
            graph = with_last_positions(graph, streaming.last)
        types = [self.interface.expected(value) for value in graph.inputs]
        if not self.settings.optimize:
            return Request(graph, types, None)
        return Request(graph, types, plan_for(graph, types, streaming, self.backend, self.stored))

    def _run_eagerly(self, graph: Graph, data: list[Data]) -> list[Data]:
        if self.settings.device == "cpu":  # Definitions need nothing of its backend.
            return owned(run_eagerly(graph, data))
        runner_for = self.backend.node_runner
        return self.backend.run(lambda inputs: run_eagerly(graph, inputs, runner_for), data)

    @reporting_oom("the run", InputError)
    def _differentiate(
        self,
        inputs: Mapping[str, object],
        output_grads: Mapping[str, object],
        wrt: Iterable[str] | None,
        *,
        with_values: bool,
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if not (isinstance(inputs, Mapping) and isinstance(output_grads, Mapping) and output_grads):
            raise self.interface.error(
                "inputs and output_grads are dicts by name, the latter not empty"
            )
        of, wrt = tuple(output_grads), self._wrt(wrt)
        model, (_, seeds, names) = self._gradient(of, wrt)
        given = {**inputs, **dict(zip(seeds, output_grads.values(), strict=True))}
        results = model.run(given, [*(of if with_values else ()), *names])
        grads = {name: results.pop(own) for name, own in zip(wrt, names, strict=True)}
        return results, grads

    def _wrt(self, wrt: Iterable[str] | None) -> tuple[str, ...]:
        floats = (info.name for info in self.inputs if info.dtype and is_float(info.dtype))
        if not (names := as_names(floats if wrt is None else wrt)):
            raise self.interface.error("wrt must name a value to take the gradient of")
        return names

    def _gradient(self, of: tuple[str, ...], wrt: tuple[str, ...]) -> tuple[Model, GradientSource]:
        def transform() -> tuple[Model, GradientSource]:
            from interp.autodiff.gradient_source import gradient_source

            made = gradient_source(self.source, [*map(self.find, of)], [*map(self.find, wrt)])
            return self.derived(made.source), made

        return self._gradients.get((of, wrt), transform)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the graph and its weights. Plans are made again after unpickling."""
        self.source.files.require_unchanged()
        return _unpickle, (self.source, self.settings)

    def _repr_html_(self) -> str:
        return str(resolve_name(_NOTEBOOK_SUMMARY)(self))

    def __repr__(self) -> str:
        return f"<interp.Model of {', '.join(fold_typed(self.inputs)) or 'no inputs'}>"


def _checking_files(steps: Iterator[Step], files: MappedFiles) -> Iterator[Step]:
    """Yield the steps, for as long as the weights that they read are the model's."""
    while True:
        with files.reading(), reporting_oom("the run", InputError):
            step = next(steps, None)
        if step is None:
            return
        yield step


def _unpickle(source: Source, settings: Settings) -> Model:
    # Pickle makes arrays writable, and a result that is a constant could then change the model.
    for value in (*source.weights, *source.graph.values()):
        if value.constant is not None:
            value.constant.flags.writeable = False
    return Model(source, **settings._asdict())
