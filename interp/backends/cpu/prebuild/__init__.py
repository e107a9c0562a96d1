"""Compiling the kernels that come with the package. Only its build imports this.

`python -m interp.backends.cpu.prebuild` does it again, for a checkout whose source has changed.
"""
