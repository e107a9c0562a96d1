"""Readers that turn files (arrays, tables, images, sound, JSON) into the inputs of a model."""
