"""A proof from the graph that each row of a batch gets the result that it gets alone."""
