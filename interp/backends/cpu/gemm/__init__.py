"""GEMM: C[M, N] = A[M, K] × B[K, N], for MatMul and for direct convolutions.

B is packed into panels of NR columns. A microkernel computes a tile of C, MR × NR, in registers.
It reads A through an indirection buffer, so an image needs no im2col copy: the rows of A are then
the output pixels, and the sum runs over K channels for each tap of the window.
"""
