"""interp against other engines, on the catalogue's models: `python -m benchmarks --help`."""
