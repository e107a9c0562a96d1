"""A proof from the graph that each row of a batch gets the result that it gets alone.

The batch axis is followed through each node, by a rule or through the operator's expansion.
"""
