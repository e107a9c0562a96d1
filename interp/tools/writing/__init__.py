"""The files that interp writes, each whole or absent."""
