"""`InferenceSession`: a `Model`, called as ONNX Runtime's sessions are."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from interp.ir.dtypes import STRING
from interp.ir.types import OptionalType
from interp.model.hub import HUB_SCHEME
from interp.model.inputs import convert_input
from interp.model.interface import ValueInfo
from interp.model.loading import load
from interp.model.model import Model
from interp.model.names import suggestion
from interp.onnxruntime.binding import IOBinding
from interp.onnxruntime.capi import onnxruntime_pybind11_state as errors
from interp.onnxruntime.descriptions import ModelMetadata, NodeArg, node_args
from interp.onnxruntime.options import GraphOptimizationLevel, RunOptions, SessionOptions
from interp.onnxruntime.providers import ProviderOptions, Providers, device_of, usable_providers
from interp.onnxruntime.values import OrtValue, to_device
from interp.support.deadline import watching
from interp.support.errors import DeviceError, Error, FormatError, InputError, UnsupportedError
from interp.support.numbered import fold_names
from interp.tools.weights import with_weights

_FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"
_NO_VERSION = 2**63 - 1
_ORT_ERRORS: dict[type[Error], type[Error]] = {
    FormatError: errors.InvalidProtobuf,
    InputError: errors.InvalidArgument,
    UnsupportedError: errors.NotImplemented,
    DeviceError: errors.EPFail,
}


class InferenceSession:
    """ONNX Runtime's session, with the private attributes that libraries read.

    They are `_model_path`, `_model_bytes`, `_sess_options`, `_providers` and `_provider_options`.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **without_effect: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not a {type(path_or_bytes).__name__}")
        self._sess_options = options = sess_options or SessionOptions()
        if not isinstance(options, SessionOptions):
            raise TypeError(f"sess_options must be SessionOptions, but is {sess_options!r}")
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._provider_options = usable_providers(providers, provider_options)
        try:
            self.model = load(
                path_or_bytes,
                threads=max(options.intra_op_num_threads, 0) or None,
                folder=options.entries.get(_FOLDER_ENTRY),
                optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
                **device_of(self._provider_options),
            )
            if options.optimized_model_filepath:
                _with_initializers(self.model, options).save(options.optimized_model_filepath)
        except Error as error:
            path = self._model_path
            if path is not None and not (path.startswith(HUB_SCHEME) or Path(path).exists()):
                raise errors.NoSuchFile(str(error)) from error
            raise _ORT_ERRORS.get(type(error), errors.InvalidGraph)(str(error)) from error
        self._replaced = {name: value.data for name, value in options.initializers.items()}
        inputs = self.model.inputs
        self._dtypes = {
            each.name: each.dtype for each in inputs if each.dtype not in (None, STRING)
        }
        self._required = {each.name for each in inputs if not isinstance(each.type, OptionalType)}
        self._scalars = {each.name for each in inputs if each.shape == ()}
        self._output_names = [value.name for value in self.model.outline.graph.outputs]

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        results = self._run(output_names, input_feed, run_options)
        is_on_host = self.model.settings.device == "cpu"
        return results if is_on_host else [to_device(result, "cpu", 0) for result in results]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self._run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work() -> None:
            try:
                results, problem = self.run(output_names, input_feed, run_options), ""
            except (Error, ValueError) as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding.outputs:
            raise errors.InvalidArgument("no output is bound")
        names = list(iobinding.outputs)
        iobinding.deliver(self._run(names, iobinding.inputs, run_options, iobinding.shared.run))

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        run: Callable[..., dict[str, Any]] = Model.run,
    ) -> list[Any]:
        if options is not None:
            with watching(options.watch):
                options.watch()
                return self._run(names, feed, None, run)
        if not feed.keys() >= self._required:
            missing = fold_names(sorted(self._required - {*feed}))
            raise ValueError(f"no data was given for the inputs {list(missing)}")
        inputs = self._replaced.copy()
        for name, given in feed.items():
            inputs[name] = data = given.data if type(given) is OrtValue else given
            if type(data) is np.ndarray and data.dtype != self._dtypes.get(name, data.dtype):
                problem = f"must be {self._dtypes[name]}, but is {data.dtype}"
                raise errors.InvalidArgument(f'the input "{name}" {problem}')
            if name in self._scalars and np.ndim(data):
                self._allow_any_shape(name)
        try:
            if not names or names == self._output_names:
                results = run(self.model, inputs, None)
                return [results[name] for name in self._output_names]
            known = self.model.names
            for name in (each for each in names if each not in known):
                raise InputError(f'there is no output "{name}"{suggestion(name, known.values)}')
            results = run(self.model, inputs, tuple(names))
        except Error as error:
            raise _ORT_ERRORS.get(type(error), errors.Fail)(str(error)) from error
        return [results[name] for name in names]

    def _allow_any_shape(self, name: str) -> None:
        """Let an input declared as a scalar have any shape, as ONNX Runtime's users expect."""
        value = self.model.find(name)
        value.type = value.tensor.with_shape(None)
        self.model = self.model.derived(self.model.source)
        self._scalars.discard(name)

    def get_inputs(self) -> list[NodeArg]:
        return node_args(self.model.inputs, self.model)

    def get_outputs(self) -> list[NodeArg]:
        return node_args(self.model.outputs, self.model)

    def get_overridable_initializers(self) -> list[NodeArg]:
        source = self.model.outline
        listed = (weight for weight in source.weights if weight.name in source.overridable)
        return node_args([ValueInfo(weight.name, weight.type) for weight in listed], self.model)

    def get_modelmeta(self) -> ModelMetadata:
        header = self.model.outline.header
        version = _NO_VERSION if header.version is None else header.version
        return ModelMetadata(*header[:5], version, dict(header.properties))

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._provider_options)

    _providers = property(get_providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        new = usable_providers(providers, provider_options)
        settings = self.model.settings._asdict() | device_of(new)
        try:
            self.model, self._provider_options = Model(self.model.source, **settings), new
        except DeviceError as error:
            raise errors.EPFail(str(error)) from error

    def enable_fallback(self) -> None:
        """Do nothing: a run that fails is never tried on another device."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """Return no file name, since no profile is written: `interp.profile` makes them."""
        return ""


def _with_initializers(model: Model, options: SessionOptions) -> Model:
    arrays = {}
    for name, value in options.initializers.items():
        weight = model.find(name)
        try:
            arrays[weight] = np.asarray(convert_input(value.numpy(), weight.type))
        except InputError as error:
            raise InputError(f'the initializer "{name}" {error}') from error
    return with_weights(model, arrays) if arrays else model
