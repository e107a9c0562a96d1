"""Convolutions and pools, on images whose channels are last in memory."""
