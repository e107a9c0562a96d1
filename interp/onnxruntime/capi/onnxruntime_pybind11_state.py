"""ONNX Runtime's exceptions. Each is an `interp.Error` too."""

# ruff: noqa: N818

from interp.support.errors import Error


class Fail(Error):
    """A run failed, or was stopped."""


class InvalidArgument(Error):
    """The inputs, or the names of the outputs, do not fit the model."""


class NoSuchFile(Error):
    """Nothing is at the model's path."""


class InvalidProtobuf(Error):
    """The file is not a model."""


class InvalidGraph(Error):
    """The model's graph is not valid."""


class NotImplemented(Error):
    """The model uses something that interp lacks."""


class EPFail(Error):
    """The device failed."""


class RuntimeException(Error):
    """Never raised, like those below. They exist so that code can catch them."""


class EngineError(Error): ...


class ModelLoaded(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...
