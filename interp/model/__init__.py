"""`load`, `Model`, `build`, custom operators, and the conversion of inputs."""
