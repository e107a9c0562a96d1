"""Attention, its gradient, and the KV cache."""
