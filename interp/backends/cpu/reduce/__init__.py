"""Reductions, cumulative sums, softmax and normalisation."""
