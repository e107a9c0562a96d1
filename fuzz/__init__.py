"""Fuzzers for the optimiser and for hostile files. `docs/limits.md` says how to run them."""
