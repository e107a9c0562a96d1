"""PaddlePaddle's formats: ProgramDesc (`.pdmodel`, `__model__`) and PIR (`.json`)."""

from .files import file_with_prefix, files_in
from .model import external_files, read_model
from .schema import message_class
from .writer import write_operation

__all__ = [
    "external_files",
    "file_with_prefix",
    "files_in",
    "message_class",
    "read_model",
    "write_operation",
]
