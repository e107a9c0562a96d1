"""The passes: device-neutral rewrites of graphs. `pipeline.py` lists them all, in order."""
