"""Libraries that call ONNX Runtime, unmodified. Each is given a folder, and takes arrays."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from benchmarks.engines import Run
    from models.inputs import Feeds

MINILM = "Xenova/all-MiniLM-L6-v2"


def rapidocr(folder: Path, threads: int) -> Run:
    """It brings its own models. The text comes back as bytes."""
    from rapidocr_onnxruntime import RapidOCR

    engine = RapidOCR(intra_op_num_threads=threads)

    def read(feeds: Feeds) -> Feeds:
        lines, _ = engine(feeds["page"])
        return {"text": np.frombuffer("\n".join(line[1] for line in lines).encode(), np.uint8)}

    return read


def piper_tts(folder: Path, threads: int) -> Run:
    """It has no setting for threads. Without noise, both engines make the same sound."""
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(next(folder.glob("*.onnx")))
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)

    def speak(feeds: Feeds) -> Feeds:
        chunks = voice.synthesize(feeds["text"].item(), config)
        return {"sound": np.concatenate([chunk.audio_float_array for chunk in chunks])}

    return speak


def fastembed(folder: Path, threads: int) -> Run:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    model = TextEmbedding(MINILM, threads=threads, specific_model_path=str(folder))
    return lambda feeds: {"embeddings": np.stack(list(model.embed(feeds["texts"].tolist())))}


LIBRARIES: dict[str, Callable[[Path, int], Run]] = {
    "rapidocr": rapidocr,
    "piper-tts": piper_tts,
    "fastembed": fastembed,
}
