"""Resampling, regions and boxes, and image files."""
