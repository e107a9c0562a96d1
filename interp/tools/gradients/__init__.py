"""Jobs on a model's gradients: checking them, and drawing them as saliency."""
