"""The exceptions that interp raises."""


class Error(Exception):
    """The base of every error that interp raises on purpose."""


class ModelError(Error):
    """The model cannot be read, or is not a valid graph."""


class FormatError(ModelError):
    """The bytes are not a model at all, or are damaged."""


class ShapeError(Error):
    """An operator cannot accept the shapes or dtypes that reach it."""

    def __init__(self, message: str, *dims: object) -> None:
        super().__init__(message)
        self.dims = dims
        """The offending sizes, whose origins shape inference traces."""


class InputError(Error):
    """The data given to a run does not fit the model."""


class UnsupportedError(Error):
    """The model is valid, but uses something that interp lacks."""


class DeviceError(Error):
    """The device is missing, or cannot do what was asked."""
