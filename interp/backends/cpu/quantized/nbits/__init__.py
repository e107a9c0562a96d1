"""Weights that are quantised in blocks along K, and stay so in memory.

`panels` packs them once. `float_gemm` multiplies floats by that copy, `int8_gemm` multiplies
activations that `activations` has rounded to int8, and `embedding` looks up its columns.
"""
