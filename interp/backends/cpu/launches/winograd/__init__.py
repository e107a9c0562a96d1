"""Convolutions with fewer multiplications, by Winograd's minimal filtering.

The outputs of a patch share their intermediate values. So rounding errors are relative to the
patch, and a NaN or an infinity among its inputs may turn all of its outputs into NaN. So may inputs
that are within a few powers of ten of overflowing.
"""
