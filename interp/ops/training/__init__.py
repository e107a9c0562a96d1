"""The optimisers of ai.onnx.preview.training, and operators that backward passes use."""
