"""Hostile models and files. `docs/limits.md` says how to run them."""
