"""What interp writes: results, JSON and models. A file is whole or absent."""
