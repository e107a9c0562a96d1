"""From kernels and microkernels to machine code."""
