"""Readers of a model's inputs: arrays, tables, images, sound and JSON."""
