"""Fourier transforms, and the windows and filter banks that go with them."""
