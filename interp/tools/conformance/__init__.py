"""Scoring an engine on test cases whose results are known."""
