"""Device-neutral rewrites of graphs."""
