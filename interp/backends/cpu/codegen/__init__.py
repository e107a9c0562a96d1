"""From kernels and routines to machine code."""
