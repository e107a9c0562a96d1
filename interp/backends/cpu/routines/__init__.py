"""Routines: the inner loops that kernels call, emitted as explicit vectors."""
