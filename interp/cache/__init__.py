"""The cache of models on disk: their graphs, programs and weights.

A warm start checks the model's files by their contents, maps the weights, links and runs.
"""
