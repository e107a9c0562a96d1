"""Matrix products and their relatives."""
