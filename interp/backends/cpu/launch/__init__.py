"""Running kernel steps: the step table, the native loop that reads it, and the thread pool."""
