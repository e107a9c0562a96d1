"""Code that knows nothing of graphs: errors, limits, locks, deadlines, files and caches."""
