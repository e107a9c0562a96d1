"""File formats: bytes to IR and back. Installed as `interp.converters`."""
