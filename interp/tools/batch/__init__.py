"""A model over a whole data set, in parts that survive a kill."""
