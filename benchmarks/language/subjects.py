"""The models that are measured, each as a folder of ONNX files and as a GGUF file."""

from dataclasses import dataclass
from pathlib import Path

from models.catalogue import GRANITE, LANGUAGE_MODELS, SMOLLM2
from models.language import checkpoint
from models.sources import cached


@dataclass(frozen=True)
class Subject:
    name: str
    repo: str
    pre_tokenizer: str
    """llama.cpp's name for the way that the model splits text into words."""

    def folder(self) -> Path:
        return LANGUAGE_MODELS[f"{self.name}-int4"].path()

    def gguf(self) -> Path:
        return cached(f"{self.name}-q4_0.gguf", self._write_gguf)

    def _write_gguf(self, path: Path) -> None:
        from benchmarks.language.gguf_file import write_q4_0

        write_q4_0(checkpoint(self.repo), self.pre_tokenizer, path)


_SUBJECTS = Subject("smollm2", SMOLLM2, "smollm"), Subject("granite", GRANITE, "dbrx")
SUBJECTS = {subject.name: subject for subject in _SUBJECTS}
