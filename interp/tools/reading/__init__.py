"""Files that people have, read as the inputs of a model."""
