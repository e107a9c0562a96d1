"""The `interp` command. Installed as `interp.cli`."""
