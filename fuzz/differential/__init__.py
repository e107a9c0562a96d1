"""The differential fuzzer: random graphs, optimised and as written, held to `docs/semantics.md`."""
