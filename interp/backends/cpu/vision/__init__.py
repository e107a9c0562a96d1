"""Resize, RoiAlign and non-maximum suppression."""
