"""Kernels: numba functions that do one task of a step. Importing them does not import numba."""
