"""Models that are not published as ONNX files, exported to it.

The image models go through PyTorch's tracing exporter, which wrote most published ONNX files, and
the language model through its newer one, so that the graphs of both are tested.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ImageClassifier:
    """`pixel_values` [batch, 3, 224, 224] to `logits`."""

    repo: str

    def __call__(self, path: Path) -> None:
        import torch
        from transformers import AutoModelForImageClassification

        torch.onnx.export(
            AutoModelForImageClassification.from_pretrained(self.repo).eval(),
            (torch.zeros(2, 3, 224, 224),),
            path,
            input_names=["pixel_values"],
            output_names=["logits"],
            dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


@dataclass(frozen=True)
class Trainable:
    """A model in eval mode with nothing folded, so that each weight keeps its PyTorch name."""

    repo: str
    loader: str
    """The class in transformers that loads it."""
    inputs: Callable[[], dict[str, Any]]
    output: str

    def module(self) -> Any:
        import transformers

        loader = getattr(transformers, self.loader)
        module = loader.from_pretrained(self.repo).eval()
        for part in module.modules():
            if hasattr(part, "padding_idx"):
                part.padding_idx = None  # PyTorch would leave out that row's true gradient.
        return module

    def backward(self, module: Any, feeds: dict[str, Any], seed: Any) -> dict[str, Any]:
        """PyTorch's gradients of the float inputs and of the weights, by their exported names."""
        import torch

        given = {
            k: torch.from_numpy(x).requires_grad_(x.dtype.kind == "f") for k, x in feeds.items()
        }
        module.zero_grad()
        module(**given)[self.output].backward(torch.from_numpy(seed))
        leaves = given | {f"model.{name}": weight for name, weight in module.named_parameters()}
        return {name: leaf.grad.numpy() for name, leaf in leaves.items() if leaf.grad is not None}

    def __call__(self, path: Path) -> None:
        import torch

        feeds = {name: torch.from_numpy(array) for name, array in self.inputs().items()}
        free = {
            name: {0: "batch"} | ({1: "length"} if x.ndim == 2 else {}) for name, x in feeds.items()
        }
        torch.onnx.export(
            _with_one_output(self.module(), list(feeds), self.output),
            tuple(feeds.values()),
            path,
            input_names=list(feeds),
            output_names=[self.output],
            dynamic_axes=free,
            opset_version=17,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,  # It also keeps equal weights from being merged.
            training=torch.onnx.TrainingMode.PRESERVE,
            dynamo=False,
        )


def _with_one_output(model: Any, inputs: list[str], output: str) -> Any:
    import torch

    class Positional(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *tensors: Any) -> Any:
            return self.model(**dict(zip(inputs, tensors, strict=True)))[output]

    return Positional().eval()


def cache_names(prefix: str, layers: int) -> list[str]:
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in ("key", "value")]


@dataclass(frozen=True)
class LanguageModel:
    """New tokens and `past_key_values.*` to `logits` and `present.*`, the next step's past."""

    repo: str

    def __call__(self, path: Path) -> None:
        import torch
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(self.repo, attn_implementation="eager")
        layers, heads = model.config.num_hidden_layers, model.config.num_attention_heads
        width = model.config.hidden_size // heads
        past = [torch.zeros(2, heads, 5, width) for _ in range(2 * layers)]
        tokens, mask, positions = (torch.ones(2, n, dtype=torch.int64) for n in (3, 8, 3))
        new = {0: "batch", 1: "length"}
        torch.onnx.export(
            _with_explicit_cache(model).eval(),
            (tokens, mask, positions, past),
            path,
            input_names=[
                *("input_ids", "attention_mask", "position_ids"),
                *cache_names("past_key_values", layers),
            ],
            output_names=["logits", *cache_names("present", layers)],
            dynamic_shapes=(
                new,
                {0: "batch", 1: "total"},
                new,
                [{0: "batch", 2: "past"}] * len(past),
            ),
            external_data=False,
            verbose=False,
        )


def _with_explicit_cache(model: Any) -> Any:
    import torch
    from transformers import DynamicCache

    class Step(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, tokens: Any, mask: Any, positions: Any, past: list[Any]) -> Any:
            cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
            result = self.model(
                tokens, attention_mask=mask, position_ids=positions, past_key_values=cache
            )
            present = (part for layer in cache.layers for part in (layer.keys, layer.values))
            return result.logits, *present

    return Step()


def wine_pipeline(path: Path) -> None:
    """Imputing, scaling, PCA and a vote of three classifiers, fitted to the wine data."""
    from skl2onnx import to_onnx
    from sklearn.datasets import load_wine
    from sklearn.decomposition import PCA
    from sklearn.ensemble import (
        GradientBoostingClassifier,
        RandomForestClassifier,
        VotingClassifier,
    )
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    voters = [
        ("linear", LogisticRegression()),
        ("forest", RandomForestClassifier(50, random_state=0)),
        ("boosted", GradientBoostingClassifier(n_estimators=30, random_state=0)),
    ]
    vote = VotingClassifier(voters, voting="soft", flatten_transform=False)
    features, labels = load_wine(return_X_y=True)
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), PCA(8), vote).fit(features, labels)
    proto = to_onnx(pipeline, features[:1].astype("float32"), options={"zipmap": False})
    path.write_bytes(proto.SerializeToString())
