"""Winograd convolution: F(m, r) gives m outputs of r taps in m + r - 1 multiplications.

The output is cut into tiles. The input transform of each tile is multiplied by the transformed
filters, in one GEMM for each of its elements, and the output transform makes the tile of that.
`tiling.py` adds the step, with the F(m, r) that `costs.py` picks.
"""
