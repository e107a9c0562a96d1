"""The bundled digit classifier, and the catalogue of real models for tests and benchmarks."""
