"""What knows nothing of graphs: errors, limits, locks, deadlines, mapped files and caches."""
