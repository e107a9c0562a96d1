"""Language models as folders that `interp.Generator` reads, made by the tools that users have."""

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import onnx
from onnx.helper import get_attribute_value, make_node

from models.sources import cached, run_quietly

QUESTION, ANSWER = "What is the capital of France?", "Paris"

_SMALL_FILES = ["*config.json", "tokenizer.json", "special_tokens_map.json", "*.jinja"]
_OPTIMUM = "optimum-onnx[onnxruntime]==0.1.0", "torch==2.13.0"


def checkpoint(repo: str, weights: bool = True) -> Path:
    """Return a folder with the configuration, tokenizer and weights of a model on the Hub."""
    from huggingface_hub import snapshot_download

    files = [*_SMALL_FILES, *(["model.safetensors"] if weights else [])]
    return Path(snapshot_download(repo, allow_patterns=files, ignore_patterns="*/*"))


def prose(folder: Path, length: int) -> list[int]:
    """Return the first `length` tokens of Python's language reference, by `folder`'s tokenizer."""
    from tokenizers import Tokenizer

    text = "\n".join(topics.values())[: 16 * length]
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids[:length]


@dataclass(frozen=True)
class BuilderExport:
    """The output of ONNX Runtime's model builder: fused attention, and `genai_config.json`."""

    repo: str
    precision: str

    def __call__(self, folder: Path) -> None:
        builder = sys.executable, "-m", "onnxruntime_genai.models.builder"
        with TemporaryDirectory(dir=folder.parent) as scratch:
            paths = "-i", checkpoint(self.repo), "-o", folder, "-c", scratch
            run_quietly(*builder, *paths, "-p", self.precision, "-e", "cpu")


@dataclass(frozen=True)
class OptimumExport:
    """The output of Optimum's exporter: plain operators, and a cache that Concat extends."""

    repo: str

    def __call__(self, folder: Path) -> None:
        # Optimum needs an older transformers than the other exports do.
        python = cached("optimum-environment", _install_optimum) / "bin" / "python"
        export = python, "-m", "optimum.commands.optimum_cli", "export", "onnx"
        task = "--task", "text-generation-with-past"
        run_quietly(*export, "--model", checkpoint(self.repo), *task, folder)


def _install_optimum(folder: Path) -> None:
    run_quietly(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = sys.executable, "-m", "pip", "--python", folder / "bin" / "python"
    run_quietly(*pip, "install", "--no-compile", *_OPTIMUM)


def add_tokenizer(repo: str, model: Path, folder: Path) -> None:
    """Lay out a folder as Optimum does, around the file `model` that was exported from `repo`."""
    weights = shutil.ignore_patterns("*.safetensors")  # An earlier download may have left them.
    shutil.copytree(checkpoint(repo, weights=False), folder, ignore=weights)
    (folder / "model.onnx").hardlink_to(model)


def quantize(source: Path, folder: Path) -> None:
    """Copy an Optimum export, with its matrices and embeddings in 4 bits for int8 activations.

    The head stays in float32: in 4 bits, it makes GPT-2's perplexity several times as large.
    """
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(source / "model.onnx")
    nodes = [part for node in model.graph.node for part in _without_gemm(node)]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    quantizer = MatMulNBitsQuantizer(
        model,
        block_size=32,
        accuracy_level=4,
        op_types_to_quantize=("MatMul", "Gather"),
        nodes_to_exclude=[node.name for node in nodes if "logits" in node.output],
    )
    quantizer.process()
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.onnx"))
    onnx.save(quantizer.model.model, folder / "model.onnx")


def _without_gemm(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Write a plain Gemm as MatMul and Add, since the quantiser skips Gemm."""
    plain = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    if node.op_type != "Gemm" or any(
        get_attribute_value(a) != plain[a.name] for a in node.attribute
    ):
        return [node]
    (a, b, bias), product = node.input, f"{node.name}/product"
    return [
        make_node("MatMul", [a, b], [product], f"{node.name}/MatMul"),
        make_node("Add", [product, bias], node.output, f"{node.name}/Add"),
    ]
