"""Batch jobs: a model run over a whole data set, into Parquet parts that survive a kill."""
