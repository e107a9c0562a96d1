"""Depthwise convolutions and pools, which treat each channel by itself."""
