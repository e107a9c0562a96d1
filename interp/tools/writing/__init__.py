"""What interp writes: JSON, archives and models. A file is whole or absent."""
