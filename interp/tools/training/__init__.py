"""Fine-tuning a model's weights."""
