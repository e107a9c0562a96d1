"""Fourier transforms, windows and filter banks."""
