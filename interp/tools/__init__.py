"""Tools built on `Model`."""
