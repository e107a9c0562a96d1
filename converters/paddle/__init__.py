"""PaddlePaddle's formats: ProgramDesc (`.pdmodel`, `__model__`) and PIR (`.json`)."""

from .files import file_with_prefix, files_in
from .model import read_model

__all__ = ["file_with_prefix", "files_in", "read_model"]
