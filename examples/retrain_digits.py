"""Retrain the last layer of the bundled digit classifier from random weights, and save the model.

    python examples/retrain_digits.py retrained.onnx

The images come from scikit-learn: `pip install scikit-learn`.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import interp
from interp import Tensor
from interp.functions import cross_entropy

MODEL = Path(__file__).parent.parent / "models" / "digits" / "digits.onnx"
LOGITS = "/layers/layers.9/Gemm_output_0"  # `interp inspect MODEL --shapes` lists the names.
EPOCHS, BATCH = 5, 64


def digits() -> list[Any]:
    """Training images, held-out images, and their labels, split as for the bundled model."""
    data = load_digits()
    return train_test_split(data.images.astype(np.float32), data.target, random_state=0)


def loss(value: Callable[[str], Tensor]) -> Tensor:
    return cross_entropy(value(LOGITS), value("label"))


def accuracy(model: interp.Model, images: Any, labels: Any) -> float:
    return float((model.run({"image": images})["digit"] == labels).mean())


def main(path: str = "retrained.onnx") -> interp.Model:
    images, held_out, labels, answers = digits()
    rng = np.random.default_rng(0)
    trainer = interp.Trainer(
        interp.load(MODEL),
        loss,
        weights={"layers.9.weight": rng.normal(0, 0.05, (10, 512)), "layers.9.bias": np.zeros(10)},
        optimizer=interp.AdamW(learning_rate=3e-3),
        targets={"label": ("int64", ["batch"])},
    )
    print(f"random weights: {accuracy(trainer.model(), held_out, answers):.1%} of held-out images")
    for epoch in range(EPOCHS):
        batches = np.array_split(rng.permutation(len(images)), len(images) // BATCH)
        losses = [trainer.step({"image": images[rows], "label": labels[rows]}) for rows in batches]
        print(f"epoch {epoch + 1}: loss {np.mean(losses):.3f}")
    model = trainer.model()
    print(f"retrained: {accuracy(model, held_out, answers):.1%} of held-out images")
    model.save(path)
    return model


if __name__ == "__main__":
    main(*sys.argv[1:])
