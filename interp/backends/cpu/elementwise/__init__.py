"""Elementwise operators, copies, and the epilogues of other kernels."""
