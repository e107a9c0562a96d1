"""Operators that slide a window over the spatial axes: convolutions and pools."""
