"""Elementwise operators, copies and epilogues."""
