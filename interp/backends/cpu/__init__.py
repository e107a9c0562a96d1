"""The CPU backend. `docs/architecture.md` has a map of it."""
