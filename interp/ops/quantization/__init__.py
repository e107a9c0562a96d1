"""Quantisation, and arithmetic on quantised tensors."""
