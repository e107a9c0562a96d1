"""interp behind ONNX's backend interface. The module serves as a backend, and so does its class."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.backend.base
from onnx import helper

from interp.backends import require_device
from interp.model.loading import load
from interp.model.model import Model
from interp.support.errors import DeviceError, InputError, UnsupportedError

_LOAD_OPTIONS = "threads", "optimize", "precision"


class BackendRep(onnx.backend.base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = [value.name for value in model.outline.graph.outputs]
        self._results = onnx.backend.base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Run on a dict of inputs, a list of them in the graph's order, or the only one.

        The results are indexed by position or by name.
        """
        results = self.model.run(_by_name(inputs, [info.name for info in self.model.inputs]))
        return self._results(*(results[name] for name in self._outputs))


class Backend(onnx.backend.base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            require_device(_interp_device(device))
        except DeviceError:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except (DeviceError, UnsupportedError):
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Load a model. Other options than `interp.load`'s are the runner's, and ignored."""
        require_device(_interp_device(device))
        options = {key: kwargs[key] for key in _LOAD_OPTIONS if key in kwargs}
        return BackendRep(load(model, _interp_device(device), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[Any, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, at `opset_version` or the newest. `outputs_info` is not needed."""
        feeds = _by_name(inputs, [name for name in node.input if name])
        declared, results = (
            [helper.make_empty_tensor_value_info(name) for name in names if name]
            for names in (feeds, node.output)
        )
        # A domain that a model does not import is taken at its newest.
        opsets = {"": onnx.defs.onnx_opset_version()}
        if "opset_version" in kwargs:
            opsets[node.domain] = kwargs["opset_version"]
        model = helper.make_model(
            helper.make_graph([node], node.op_type, declared, results),
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
        )
        return cls.run_model(model, feeds, device, **kwargs)


def _interp_device(device: str) -> str:
    return str(device).lower().removesuffix(":0")


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    listed = inputs if isinstance(inputs, list | tuple) else [np.asarray(inputs)]
    if len(listed) > len(names):
        raise InputError(f"{len(listed)} inputs were given, but there are {len(names)}: {names}")
    return dict(zip(names, listed, strict=False))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
