"""Running a lowered graph: step tables, arenas and the worker threads."""
