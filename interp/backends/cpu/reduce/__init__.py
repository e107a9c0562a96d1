"""Reductions, softmax, normalisation and CumSum. Most work a row at a time, by `rows.py`."""
